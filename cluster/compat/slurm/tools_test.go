//go:build linux

package slurm_test

import "testing"

// TestWorkflowToolCommandLines runs the command lines and directives that each tool generates.
func TestWorkflowToolCommandLines(t *testing.T) {
	t.Parallel()
	startCluster(t).runCases(t, []scriptCase{
		{"dask-jobqueue", `
mkdir logs; mkfifo started
cat >job <<'END'
#!/usr/bin/env bash

#SBATCH -J dask-worker
#SBATCH -e logs/dask-worker-%J.err
#SBATCH -o logs/dask-worker-%J.out
#SBATCH -p default
#SBATCH -A project
#SBATCH -n 1
#SBATCH --cpus-per-task=2
#SBATCH --mem=954M
#SBATCH -t 00:30:00
echo started >started; exec tail -f /dev/null
END
sbatch job; rm job; read_fifo started; scancel 1; wait_for_job 1; ls logs; sacct -XnPo State -j1
srun -n 2 sh -c 'echo $SLURM_PROCID $SLURM_NTASKS $SLURM_JOB_ID' | sort`, `
Submitted batch job 1
started
dask-worker-1.err
dask-worker-1.out
CANCELLED
0 2 2
1 2 2`},
		{"submitit", `
mkfifo started
cat >task <<'END'
[ "$SLURM_ARRAY_TASK_ID" = 0 ] || [ "$SLURM_RESTART_COUNT" = 1 ] && { echo result $SLURM_PROCID; exit; }
trap '' TERM
trap 'echo checkpoint; scontrol requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; kill -9 $!; exit 255' USR2
tail -f /dev/null & echo started >started; wait
END
cat >job <<END
#!/bin/bash

# Parameters
#SBATCH --array=0-1%2
#SBATCH --comment='a b'
#SBATCH --error=$PWD/%A_%a_0_log.err
#SBATCH --job-name=submitit
#SBATCH --mem=1GB
#SBATCH --nodes=1
#SBATCH --open-mode=append
#SBATCH --output=$PWD/%A_%a_0_log.out
#SBATCH --signal=USR2@90
#SBATCH --time=5
#SBATCH --wckey=submitit

echo batch
srun --unbuffered --output $PWD/%A_%a_%t_log.out --error $PWD/%A_%a_%t_log.err bash task
END
id=$(sbatch job | cut -d' ' -f4); read_fifo started
until squeue -ht R -j ${id}_1 | grep -q .; do :; done
scancel ${id}_1 --signal SIGTERM; scancel ${id}_1 --signal USR2; wait_for_job $id
cat ${id}_0_0_log.out ${id}_1_0_log.out
sacct -o JobID,State,NodeList --parsable2 -j $id -j 999 | sed "s/^$id/ID/"`, `
started
batch
result 0
batch
checkpoint
batch
result 0
JobID|State|NodeList
ID_0|COMPLETED|node-...
ID_0.batch|COMPLETED|node-...
ID_1|COMPLETED|node-...
ID_1.batch|COMPLETED|node-...`},
		{"parsl", `
sacct -X >/dev/null; echo $?
cat >job <<END
#!/bin/bash

#SBATCH --job-name=parsl.HighThroughputExecutor.block-0.1799525000.1234567
#SBATCH --output=$PWD/job.stdout
#SBATCH --error=$PWD/job.stderr
#SBATCH --nodes=2
#SBATCH --time=10
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=1g
END
cat >>job <<'END'
echo $SLURM_CPUS_ON_NODE $SLURM_JOB_NUM_NODES $(scontrol show hostname $SLURM_NODELIST | sort)
srun --ntasks 2 -l bash -c 'echo worker' | sort
srun --exclusive --nodes 1 -l echo block & srun --ntasks 1 -l echo block & wait
srun --ntasks 4 --ntasks-per-node 2 --nodelist node-1,node-2 --nodes 2 printenv SLURMD_NODENAME | sort | xargs
END
id=$(sbatch job | sed -n 's/^Submitted batch job //p'); wait_for_job $id; cat job.stdout job.stderr
held=$(sbatch --parsable --hold job)
sacct -X --noheader --format=jobid,state%20 --job "$id,$held" | awk '{print NF, $2}'
squeue --noheader --format='%i %t' --job "$id,$held" | replace_id $held
scancel $id $held; echo $?`, `
0
4 2 node-1 node-2
0: worker
1: worker
0: block
0: block
node-1 node-1 node-2 node-2
2 COMPLETED
2 PENDING
ID PD
0`},
		{"snakemake", `
user=$(id -un); mkdir -p .snakemake/slurm_logs/rule_a
sacct -nu $user -o Account%20 | head -n 1 | xargs
sacctmgr -n -s list user $user format=account%20 | xargs
sinfo -o %P
id=$(sbatch -J uuid -o .snakemake/slurm_logs/rule_a/%j.log --export=ALL -A default -p default -t 5 --mem 1000 \
	--cpus-per-task=1 -D $PWD --wrap='srun -n1 --cpu-bind=q sh -c "echo \$SLURM_MEM_PER_NODE; exit 2"' |
	awk '{print $NF}')
wait_for_job $id; head -n 1 .snakemake/slurm_logs/rule_a/$id.log
sacct -P -n --format=JobIdRaw,State -j $id | replace_id $id
scontrol show jobid -dd $id | grep -o 'JobState=[A-Z]*'`, `
project
default
PARTITION
default*
1000
ID|FAILED
ID.batch|FAILED
JobState=FAILED`},
		{"snakemake plugin", `
id=$(sbatch --parsable --job-name run-uuid --output out --export=ALL --comment rule_a --mem-per-cpu 100 --ntasks=1 \
	--cpus-per-task=1 -D $PWD --wrap=true); wait_for_job $id
sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime $(date -d '1 hour ago' +%FT%H:00) \
	--endtime now --name run-uuid | replace_id $id
squeue '--format=%i|%T' --states=all --noheader --name run-uuid | replace_id $id
scontrol show config | grep MinJobAge`, `
ID|COMPLETED
ID|COMPLETED
MinJobAge               = 300 sec`},
		{"nextflow", `
mkfifo started
cat >.command.run <<'END'
#!/bin/bash
#SBATCH -J nf-align_(1)
#SBATCH -o .command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 2
#SBATCH -t 01:00:00
#SBATCH --mem 1024M
#SBATCH -p default
trap 'echo warned >&2; kill $!; exit 140' USR2
tail -f /dev/null & echo started >started; wait
END
list_job() { squeue --noheader -o '%i %t' -t all -p default -u "$(id -un)" | grep "^$1 " | replace_id $1; }
id=$(sbatch .command.run | cut -d' ' -f4); read_fifo started
until squeue -ht R | grep -q .; do :; done
list_job $id; scontrol requeue $id; scancel -b -s USR2 $id; wait_for_job $id; list_job $id; cat .command.log
id=$(sbatch --hold <.command.run | cut -d' ' -f4); scancel $id; wait_for_job $id; list_job $id`, `
started
ID R
scontrol: error: job ...: requeueing is disabled ...
ID F
warned
ID CA`},
	})
}
