#!/bin/sh
# Builds a root file system with Python, MPICH and Java, from the Debian release and archive of this machine.
# Usage: build-rootfs.sh OUTPUT_FILE, which receives a tar archive.
set -eu
output_file=$1
mkdir -p "$(dirname "$output_file")"
# shellcheck disable=SC2016 # apt expands the field names.
source=$(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Label: Debian' 'Identifier: Packages' | head -n 1)
apt-config dump --format '%f "%v";%n' --no-empty Acquire | grep -iE '^Acquire::(http|Check-)' >"$output_file.conf" || true
mmdebstrap --quiet --variant=essential --format=tar --aptopt="$output_file.conf" \
	--include=python3,libmpich12,default-jre-headless,procps \
	"$(echo "$source" | cut -d ' ' -f 3)" "$output_file.partial" "${source:?apt lists no Debian archive; run apt-get update}"
rm "$output_file.conf"
mv "$output_file.partial" "$output_file"
