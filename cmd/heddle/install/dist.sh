#!/bin/sh
# Builds the archives and Debian packages, for `make dist`.
# Usage: dist.sh OUT VERSION LDFLAGS OS/ARCH...
set -eu
umask 022
out=$1 version=$2 ldflags=$3
shift 3
# dpkg sorts 1.2.0~rc1 before 1.2.0, and would read a hyphen as the start of a Debian revision.
debian_version=$(echo "$version" | sed 's/-/~/; s/-/./g')
script_dir=$(dirname "$0")
heddle=.build/heddle # Built for this machine; it prints the units and the completions.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -f "$out"/heddle_* "$out/SHA256SUMS"
mkdir -p "$out"

build_archive() {
	mkdir -p "$1/completions"
	cp -R README.md docs "$1"
	for shell in bash zsh fish; do
		$heddle completion $shell >"$1/completions/heddle.$shell"
	done
	tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --mtime="@$SOURCE_DATE_EPOCH" \
		-cf "$stage/archive.tar" "$(basename "$1")"
	gzip -n <"$stage/archive.tar" >"$out/$(basename "$1").tar.gz"
}

# print_copyright ARCH appends the licence files of everything that is linked into the binary.
print_copyright() {
	cat "$script_dir/debian/copyright"
	{
		echo "Go $(go env GOROOT)"
		CGO_ENABLED=0 GOOS=linux GOARCH=$1 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/heddle
	} | LC_ALL=C sort -u | while read -r module directory; do
		for file in "$directory"/LICEN[CS]E* "$directory"/COPYING* "$directory"/NOTICE*; do
			if [ -n "$module" ] && [ -f "$file" ]; then
				printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
				cat "$file"
			fi
		done
	done
}

build_debian_package() {
	archive_dir=$1 root=$stage/deb-$2
	install -D "$archive_dir/heddle" "$root/usr/bin/heddle"
	install -D -m 644 "$archive_dir/completions/heddle.bash" "$root/usr/share/bash-completion/completions/heddle"
	install -D -m 644 "$archive_dir/completions/heddle.zsh" "$root/usr/share/zsh/vendor-completions/_heddle"
	install -D -m 644 "$archive_dir/completions/heddle.fish" "$root/usr/share/fish/vendor_completions.d/heddle.fish"
	mkdir -p "$root/usr/share/doc/heddle" "$root/lib/systemd/system" "$root/DEBIAN"
	cp -R README.md docs "$root/usr/share/doc/heddle"
	print_copyright "$2" >"$root/usr/share/doc/heddle/copyright"
	for process in server agent; do
		$heddle systemd $process --program /usr/bin/heddle >"$root/lib/systemd/system/heddle-$process.service"
		install -D -m 600 "$script_dir/debian/$process.env" "$root/etc/heddle/$process.env"
		echo "/etc/heddle/$process.env" >>"$root/DEBIAN/conffiles"
	done
	install "$script_dir/debian/postinst" "$script_dir/debian/prerm" "$script_dir/debian/postrm" "$root/DEBIAN"
	cat - "$script_dir/debian/control" >"$root/DEBIAN/control" <<-END
		Package: heddle
		Version: $debian_version
		Architecture: $2
		Maintainer: ${MAINTAINER:-$(git log -1 --format='%an <%ae>' 2>/dev/null || id -un)}
		Installed-Size: $(du -sk --apparent-size "$root" | cut -f1)
	END
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/heddle_${debian_version}_$2.deb" >/dev/null
}

for platform; do
	os=${platform%/*} arch=${platform#*/}
	dir=$stage/heddle_${version}_${os}_$arch
	echo "building $platform" >&2
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "-s -w $ldflags" -o "$dir/heddle" ./cmd/heddle
	build_archive "$dir"
	if [ "$os" != linux ]; then
		continue
	elif command -v dpkg-deb >/dev/null; then
		build_debian_package "$dir" "$arch"
	else
		echo "no Debian package for $arch, as dpkg-deb is not installed" >&2
	fi
done
(cd "$out" && sha256sum heddle_* >SHA256SUMS)
ls "$out"/*
