#!/bin/sh
# Usage: unshare --mount --uts enter-machine.sh SITE_DIRECTORY HOST_NAME COMMAND...
# Gives the new namespaces their own host name, hosts file and accounts, and executes COMMAND.
# With HIDDEN_SPARK_HOME set the machine is a node, which has Python but neither Spark nor the users' files.
# With HIDES_WORKSTATION set the machine cannot read the users' tokens.
# With SHARED_PREFIX set every account can reach that directory, even if it is below one that only root can traverse.
set -eu
site=$1
hostname "$2"
shift 2

for name in hosts passwd group; do
	mount --bind "$site/etc/$name" "/etc/$name"
done

if [ -n "${HIDDEN_SPARK_HOME:-}" ]; then
	mount -t tmpfs none "$HIDDEN_SPARK_HOME"
	mount -t tmpfs none "$site/workstation"
	# The directory is first in a task's PATH, and the prefix may be in a directory that only root can traverse.
	mount -t tmpfs -o mode=755 none /usr/local/sbin
	mkdir /usr/local/sbin/prefix
	mount --rbind "$PYTHON_PREFIX" /usr/local/sbin/prefix
	ln -s prefix/bin/python3 /usr/local/sbin/python3
fi

if [ -n "${HIDES_WORKSTATION:-}" ]; then
	mount -t tmpfs none "$site/workstation"
fi

if [ -n "${SHARED_PREFIX:-}" ]; then
	private_ancestor=
	ancestor=$SHARED_PREFIX
	while [ "$ancestor" != / ]; do
		ancestor=$(dirname "$ancestor")
		[ -n "$(find "$ancestor" -maxdepth 0 -perm -o+x)" ] || private_ancestor=$ancestor
	done
	if [ -n "$private_ancestor" ]; then
		mkdir -p "$site/prefix"
		mount --rbind "$SHARED_PREFIX" "$site/prefix"
		mount -t tmpfs -o mode=755 none "$private_ancestor"
		(umask 022 && mkdir -p "$SHARED_PREFIX")
		mount --rbind "$site/prefix" "$SHARED_PREFIX"
	fi
fi
exec "$@"
