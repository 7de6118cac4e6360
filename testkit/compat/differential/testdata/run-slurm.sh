#!/bin/bash
# Usage: run-slurm.sh PACKAGE_ROOT STATE_DIRECTORY
# Runs a two-node Slurm cluster with accounting until a daemon exits. PACKAGE_ROOT contains the unpacked packages.
# The caller creates new PID, network, mount, IPC and UTS namespaces, because Slurm listens on all interfaces.
set -eu
packages=$1
state=$2
if [ $$ != 1 ] || [ "$(ip -oneline link show up)" ]; then
	echo "$0 must be process 1 of new namespaces" >&2
	exit 1
fi

wait_until() {
	until "$@"; do sleep 0.05; done
}

are_nodes_idle() {
	[ "$(sinfo --noheader --format='%D %t')" = "2 idle" ]
}

mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs -o mode=755 none /run
hostname login
ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, which ignores 127.0.0.1.
ip address add 192.0.2.1/32 dev lo

cd "$state"
mkdir -p etc/slurm usr/sbin controller node-1 node-2 database/mysql /run/munge
for daemon in slurmctld slurmd slurmstepd; do
	ln -s "$daemon-wlm" "usr/sbin/$daemon"
done
printf '%s\n' "127.0.0.1 localhost" "192.0.2.1 login node-1 node-2" >etc/hosts
printf '%s\n' "root:x:0:0::/root:/bin/sh" "alice:x:42001:42001::/:/bin/sh" >etc/passwd
printf '%s\n' "root:x:0:" "alice:x:42001:" >etc/group

cat >etc/slurm/slurm.conf <<END
ClusterName=heddle
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/%n
SlurmdPidFile=/run/%n.pid
FirstJobId=501
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoreFlags=job_comment
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
EnforcePartLimits=ALL
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
# A requeued job waits for its credential to expire, by default for two minutes.
AuthInfo=cred_expire=5
SlurmdParameters=config_overrides
NodeName=node-1 Port=7001 CPUs=4 RealMemory=4096
NodeName=node-2 Port=7002 CPUs=4 RealMemory=4096
# Slurm reserves the name of Heddle's default partition.
PartitionName=general Nodes=ALL Default=YES
END
cat >etc/slurm/slurmdbd.conf <<END
DbdHost=localhost
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
END
chmod 600 etc/slurm/slurmdbd.conf

mount -t overlay -o "lowerdir=$state/usr:$packages/usr:/usr" overlay /usr
mount -t overlay -o "lowerdir=$state/etc:/etc" overlay /etc

mungekey --create --keyfile munge.key
munged --foreground --force --key-file munge.key --seed-file munge.seed &
mariadbd --no-defaults --user=root --datadir="$state/database" --socket=/run/mariadb.sock --bind-address=127.0.0.1 \
	--skip-grant-tables --innodb-flush-log-at-trx-commit=0 --innodb-log-file-size=8M &
wait_until test -S /run/munge/munge.socket.2 -a -S /run/mariadb.sock
slurmdbd -D &
wait_until sacctmgr list cluster
slurmctld -D &
wait_until sinfo
for node in node-1 node-2; do
	unshare --uts sh -c "hostname $node && exec slurmd -D -N $node" &
done
wait_until are_nodes_idle
touch ready
wait -n
