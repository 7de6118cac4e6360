//go:build linux

package slurm_test

import "testing"

func TestSrun(t *testing.T) {
	t.Parallel()
	startCluster(t).runCases(t, []scriptCase{
		{"new allocation", `
echo input | srun cat
srun -N2 -n3 -l sh -c 'echo $SLURM_PROCID $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS $SLURM_STEP_TASKS_PER_NODE' | sort
srun -w node-1 -n2 sh -c 'exit 3'; echo $?
srun -w node-1 sh -c 'kill -9 $$'; echo $?
srun -w node-1 no-such-program; echo $?
wait_for_job 5; sacct -nPo JobName,State,ExitCode`, `
input
0: 0 0 0 3 2,1
1: 1 0 1 3 2,1
2: 2 1 0 3 2,1
srun: error: node-1: tasks 0-1: Exited with exit code 3
3
srun: error: node-1: task 0: Killed
137
slurmstepd: error: execve(): no-such-program: No such file or directory
srun: error: node-1: task 0: Exited with exit code 2
2
cat|COMPLETED|0:0
sh|COMPLETED|0:0
sh|FAILED|3:0
sh|FAILED|...
no-such-program|FAILED|2:0`},
		{"steps in a batch job", `
sbatch -QW -o out -N2 --ntasks-per-node=2 <<'END'; cat out
#!/bin/bash
list_ranks() { srun "$@" sh -c 'echo $SLURM_STEP_ID:$SLURM_PROCID@$SLURM_NODEID' | sort | xargs; }
list_ranks; list_ranks -n1; list_ranks -N1; list_ranks -m cyclic; list_ranks --ntasks-per-node=1; list_ranks -O -n5
test "$(scontrol show hostnames | head -n 1)" = $SLURMD_NODENAME && srun -w node-2 -n1 printenv SLURMD_NODENAME
srun -n5 true; srun -N3 true
END`, `
0:0@0 0:1@0 0:2@1 0:3@1
1:0@0
2:0@0 2:1@0
3:0@0 3:1@1 3:2@0 3:3@1
4:0@0 4:1@1
5:0@0 5:1@0 5:2@0 5:3@1 5:4@1
node-2
srun: error: Unable to create step for job ...: More processors requested than permitted
srun: error: Unable to create step for job ...: only allocated 2 nodes, asked for 3`},
		{"concurrent steps share the allocation", `
mkfifo started-1 started-2 finish-1 finish-2
sbatch -QW -o out -N2 <<'END'; cat out
#!/bin/bash
for index in 1 2; do srun -n1 sh -c "echo \$SLURMD_NODENAME >started-$index; cat finish-$index" & done
sort started-1 started-2
srun -n1 --immediate true
srun -n1 --overlap echo overlapping
srun -n1 echo queued &
: >finish-1; : >finish-2; wait
END`, `
node-1
node-2
srun: error: Unable to create step for job ...: Requested nodes are busy
overlapping
queued`},
		{"files", `
echo shared >in; echo old >out
srun -n2 -i in -o out cat; cat out
srun -N2 -o 'out-%t-%s' -e 'err-%2t' sh -c 'echo out $SLURM_PROCID; echo err >&2'; cat out-0-0 out-1-0 err-01
echo selected | srun -n2 -l -i 1 cat`, `
shared
shared
out 0
out 1
err
1: selected`},
		{"kill on bad exit", `
srun -w node-1 -n2 -K sh -c '[ $SLURM_PROCID = 1 ] && exit 4; exec tail -f /dev/null'; echo $?`, `
srun: error: node-1: task 0: Terminated
srun: error: node-1: task 1: Exited with exit code 4
143`},
		{"signal is forwarded", `
mkfifo started
srun sh -c 'trap "echo terminated; exit 0" TERM; tail -f /dev/null & echo started >started; wait' &
read_fifo started; kill -TERM $!; wait $!; echo $?`, "started\nterminated\n0"},
		{"stopped task exits with status 0", `
mkfifo started
srun sh -c 'trap "exit 0" TERM; tail -f /dev/null & echo $SLURM_JOB_ID >started; wait' &
scancel $(read_fifo started); wait $!; echo $?`, "srun: error: node-...: task 0: cancelled...\n1"},
		{"terminal", `srun --pty sh -c 'test -t 0 && echo terminal $SLURM_PROCID' </dev/null`, "terminal 0"},
		{"terminal with an output file", `srun --pty -o result echo text </dev/null || ls`,
			"srun: error: --input, --output and --error are incompatible with --pty"},
		{"immediate", `srun -Q --hold --immediate true; echo $?; squeue -h`, `
srun: error: Unable to allocate resources: job allocation ... has been revoked: Requested nodes are busy
1`},
		{"salloc", `
salloc -w node-[1-2] sh -c 'echo $SLURM_NNODES; srun printenv SLURMD_NODENAME | sort; exit 5' 2>messages; echo $?
grep -v -e queued -e allocated messages
id=$(salloc --no-shell -J shared 2>&1 | sed -n 's/.*Granted job allocation //p')
srun --jobid $id printenv SLURM_JOB_NAME`, `
2
node-1
node-2
5
salloc: Granted job allocation ...
salloc: Relinquishing job allocation ...
shared`},
	})
}
