//go:build linux

package slurm_test

import "testing"

func TestQueriesAndJobControl(t *testing.T) {
	t.Parallel()
	startCluster(t).runCases(t, []scriptCase{
		{"default formats", `
mkfifo started
sbatch -Q -J long-job-name -w node-1 -t 90 -c2 --mem 1G --wrap 'echo started >started; exec tail -f /dev/null'
sbatch -Q -N2 -b now+1hour --wrap true; read_fifo started
until squeue -ht R | grep -q .; do :; done
squeue; squeue -j1 -O 'JobID:4,State:.9,TimeLimit:|,MinMemory:'; sacct; sinfo; sinfo -Nho '%N %C %f %G'
scontrol show job 1 | grep -E 'JobId|JobState|NumNodes|StdOut'; scontrol -o show node node-2 | cut -d' ' -f1,3-5`, `
started
             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)
                 2   default     wrap ... PD       0:00      2 (BeginTime)
                 1   default long-job ...  R       0:...      1 node-1
JOBI    STATETIME_LIMIT|MIN_MEMORY
1     RUNNING1:30:00|1G
JobID           JobName  Partition    Account  AllocCPUS      State ExitCode
------------ ---------- ---------- ---------- ---------- ---------- --------
1            long-job-+    default    default          2    RUNNING      0:0
1.batch           batch               default          2    RUNNING      0:0
2                  wrap    default    default          2    PENDING      0:0
PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
default*     up   infinite      1    mix node-1
default*     up   infinite      1   idle node-2
node-1 2/2/0/4 (null) gpu:4,fpga:2
node-2 0/4/0/4 disk=ssd (null)
JobId=1 JobName=long-job-name
   JobState=RUNNING Reason=None Dependency=(null)
   NumNodes=1 NumCPUs=2 NumTasks=1 CPUs/Task=2
   StdOut=DIR/slurm-1.out
NodeName=node-2 CPUAlloc=0 CPUEfctv=4 CPUTot=4`},
		{"update and hold", `
id=$(sbatch --parsable -t 10 -b tomorrow --wrap true)
scontrol update JobId=$id TimeLimit=+1:00:00 Nice=5; scontrol hold $id; squeue -ho '%l %y %r'
scontrol update JobId=$id NumNodes=2; echo $?
scontrol update NodeName=node-2 State=DRAIN Reason=repair; sinfo -ht drain -o %N
id=$(sbatch --parsable -w node-2 --wrap true); squeue -ho %t -j $id
scontrol update NodeName=node-2 State=RESUME; sinfo -ht drain -o %N; wait_for_job $id; sacct -XnPo State -j $id`, `
1:10:00 5 JobHeldUser
scontrol: error: update of "NumNodes" is not supported; ...
1
node-2
sbatch: warning: the job waits: ...
PD
COMPLETED`},
		{"jobs of heddle submit", `
app=$(heddle submit --timeout 100ms -- tail -f /dev/null); wait_for_job ${app#app-}; sacct -nPo State -j ${app#app-}
app=$(heddle submit --hold --tasks 3 -- true); squeue -ho %i | replace_id ${app#app-}`, "TIMEOUT\nID_[0-2]"},
		{"partly started array", `
mkfifo started
id=$(sbatch --parsable -a 1-9%1 --wrap 'echo started >started; exec tail -f /dev/null'); read_fifo started
scancel ${id}_4 ${id}_6; scancel ${id}_9 ${id}_10 # Element 10 does not exist.
until squeue -ht R | grep -q .; do :; done
squeue -ho '%i %t' -t PD,R,CA -j $id | sed "s/^$id/ID/"`, `
started
ID_[4,6,9%1] CA
ID_[2-3,5,7-8%1] PD
ID_1 R`},
		{"measured usage", `
id=$(sbatch --parsable -o /dev/null --wrap 'i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done'); wait_for_job $id
sacct -nPo TotalCPU,AveCPU,MaxRSS -j $id | sed -E 's/00:0[0-9][.][0-9]{3}|00:00:0[1-9]/TIME/; s/[1-9][0-9]*K/SIZE/'`,
			"TIME||\nTIME|00:00:00|SIZE"},
		{"cancel by filter", `
for name in kept cancelled cancelled; do sbatch -QH -J $name --wrap true; done
scancel --name cancelled --state PD; squeue -ho %j; scancel -u "$(id -un)"; squeue -h
scancel 999; echo $?; scancel; echo $?; squeue -j 999; echo $?`, `
kept
0
scancel: error: no job identification provided
1
squeue: error: slurm_load_jobs error: Invalid job id specified
1`},
		{"empty selection cancels nothing", `
sbatch -QH --wrap true
scancel --user ''; scancel --name ,; scancel --nodelist ' '; scancel --me ''; echo $?; squeue -ho %t`, `
scancel: error: --user is empty; specify a value
scancel: error: --name is empty; specify a value
scancel: error: --nodelist is empty; specify a value
scancel: error: a job id is empty; specify one, or omit the argument
1
PD`},
		{"requeuehold of an ended job", `
id=$(sbatch --parsable -o out --open-mode append --wrap 'echo run; exit 1'); wait_for_job $id
scontrol requeuehold $id; squeue -ho '%T %r'; scontrol release $id; wait_for_job $id; cat out`,
			"PENDING JobHeld...\nrun\nrun"},
		{"requeue of a finished element", `
id=$(sbatch --parsable -a 1-3 -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>runs; [ $SLURM_ARRAY_TASK_ID = 1 ]')
wait_for_job $id; scontrol requeue ${id}_1; scontrol requeue ${id}_3; wait_for_job $id; sort runs | xargs`, `
scontrol: error: job ...: cannot retry task 1 of ...: only a task that has failed or was cancelled can be retried
1 2 3 3`},
		{"concurrent singletons", `
for index in 1 2 3 4 5 6; do
	sbatch -QW -J only -d singleton -o /dev/null --wrap 'mkdir lock && echo $SLURM_JOB_ID >>runs && squeue && rmdir lock' &
done
wait; sort -nc runs; wc -l <runs`, "6"},
		{"rejected requeuehold leaves no hold", `
id=$(sbatch --parsable --no-requeue -b tomorrow --wrap true)
scontrol requeuehold $id; squeue -ho %r
scontrol hold $id; scontrol requeuehold $id; squeue -ho %r`, `
scontrol: error: job ...: requeueing is disabled ...
BeginTime
scontrol: error: job ...: requeueing is disabled ...
JobHeldUser`},
		{"unknown excluded node", `
sbatch --exclude node-3 --wrap true; echo $?; srun --exclude node-1 printenv SLURMD_NODENAME`, `
sbatch: error: Batch job submission failed: invalid node name "node-3" in --exclude; sinfo lists the nodes
1
node-2`},
		{"carriage returns", `printf '#!/bin/sh\r#SBATCH -c 2\rtrue\r' | sbatch; echo $?`,
			"sbatch: error: the batch script has CR line breaks ...\n1"},
		{"accounts select queues", `
echo 'queues: [{name: default}, {name: physics, queues: [{name: short}, {name: long}]}]' >config.yaml
heddle config apply config.yaml >/dev/null
for options in '-A physics -q short' '-p long' '-A physics.short -q normal' '-A chemistry'; do
	id=$(sbatch --parsable -H $options --wrap true) && squeue -j $id -ho '%a %q %P' &&
		heddle app show app-$id --json | grep -m1 '"queue"'
done
sacctmgr -nP list account`, `
physics short default
  "queue": "root.physics.short",
physics.long normal long
  "queue": "root.physics.long",
physics.short normal default
  "queue": "root.physics.short",
sbatch: error: Batch job submission failed: invalid account: --account="chemistry" ...
...
...
...`},
	})
}
