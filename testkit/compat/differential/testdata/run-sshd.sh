#!/bin/sh
# Usage: run-sshd.sh PACKAGE_ROOT DIRECTORY PORT, as root in a new mount namespace.
# Runs sshd on loopback with new keys and the default ciphers, and writes DIRECTORY/ssh_config for the host "peer".
set -eu
root=$1 directory=$2 port=$3
cd "$directory"
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo "[127.0.0.1]:$port $(cat host_key.pub)" >known_hosts
printf '%s\n' "root:*:0:0::$directory:/bin/sh" 'sshd:*:42002:65534::/run/sshd:/bin/false' >passwd
mount --bind passwd /etc/passwd
echo 'root:*:::::::' >shadow
mount --bind shadow /etc/shadow
mount -t tmpfs tmpfs /run
mkdir -m 755 /run/sshd
cat >sshd_config <<END
ListenAddress 127.0.0.1:$port
HostKey $directory/host_key
AuthorizedKeysFile $directory/user_key.pub
AuthenticationMethods publickey
StrictModes no
LogLevel ERROR
END
cat >ssh_config <<END
Host peer
	HostName 127.0.0.1
	Port $port
	IdentityFile $directory/user_key
	IdentitiesOnly yes
	UserKnownHostsFile $directory/known_hosts
	BatchMode yes
END
LD_LIBRARY_PATH=$root/usr/lib/$(uname -m)-linux-gnu exec "$root/usr/sbin/sshd" -D -e -f "$directory/sshd_config"
