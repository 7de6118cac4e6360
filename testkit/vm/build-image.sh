#!/bin/sh
# Builds a minimal Debian guest from the archive that this machine's apt is configured with.
# Usage: build-image.sh SUITE OUTPUT_DIRECTORY, which receives root.img and vmlinuz.
set -eu
suite=$1 output_directory=$2
here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/sbin:/sbin

# shellcheck disable=SC2016 # apt expands the field name.
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | head -n 1)}
if [ -z "$mirror" ]; then
	echo "apt lists no Debian archive; run apt-get update, or set DEBIAN_MIRROR to the URL of one" >&2
	exit 1
fi

mkdir -p "$output_directory"
image=$output_directory/root.img.partial
apt-config dump --format '%f "%v";%n' --no-empty Acquire | grep -iE '^Acquire::(http|Check-)' >"$output_directory/apt.conf" || true

# The cloud kernel has NVMe and ext4 built in, so the guest needs no initrd. Images need its overlay module.
# shellcheck disable=SC2016 # mmdebstrap runs the hooks with the root directory as $1.
mmdebstrap --quiet --variant=essential --architectures=amd64 --format=ext2 \
	--include=systemd-sysv,procps,mount,runc,kmod --aptopt="$output_directory/apt.conf" \
	--customize-hook='cd "$1/tmp" && export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" &&
		apt-get download -qq $(apt-cache depends linux-image-cloud-amd64 | sed -n "s/.*Depends: //p") &&
		dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards "./boot/vmlinuz-*" >vmlinuz &&
		dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x -C "$1/opt" --wildcards "*/overlayfs/overlay.ko*"' \
	--customize-hook="download /tmp/vmlinuz '$output_directory/vmlinuz'" \
	--customize-hook="upload '$here/test-shell.service' /etc/systemd/system/test-shell.service" \
	--customize-hook='echo guest >"$1/etc/hostname" && rm "$1"/tmp/linux-image-*.deb "$1/tmp/vmlinuz" &&
		chroot "$1" systemctl --quiet enable test-shell.service &&
		chroot "$1" systemctl --quiet mask getty.target' \
	"$suite" "$image" "$mirror"
rm "$output_directory/apt.conf"
resize2fs -f "$image" 2G >/dev/null
tune2fs -j "$image" >/dev/null
mv "$image" "$output_directory/root.img"
