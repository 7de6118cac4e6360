//go:build linux

package slurm_test

import "testing"

func TestSbatch(t *testing.T) {
	t.Parallel()
	startCluster(t).runCases(t, []scriptCase{
		{"script is stored, and gets arguments and variables", `
printf '#!/bin/bash\n\n# comment\n#SBATCH -J "a b" -c2 # comment\n#SBATCH --mem 1000\n' >job
echo 'echo "$1|$2|$PWD|$VALUE"; env | grep -E "^SLURM_(JOB_NAME|CPUS|MEM|NTASKS|ARRAY|PROCID|STEP)" | sort' >>job
echo '#SBATCH --licenses=ignored-after-a-command' >>job
VALUE='$x y' SLURM_ARRAY_TASK_ID=7 SLURM_NTASKS=9 SLURM_STEP_ID=1 sbatch --hold job -n '$HOME;' | tee submitted
rm job; scontrol release 1; wait_for_job 1; cat slurm-1.out`, `
Submitted batch job 1
-n|$HOME;|DIR|$x y
SLURM_CPUS_ON_NODE=2
SLURM_CPUS_PER_TASK=2
SLURM_JOB_NAME=a b
SLURM_MEM_PER_NODE=1000
SLURM_PROCID=0`},
		{"precedence", `
printf '#!/bin/sh\n#SBATCH -J directive --mem=1G -o out\n' >job
echo 'echo $SLURM_JOB_NAME $SLURM_MEM_PER_NODE/$SLURM_MEM_PER_CPU' >>job
sbatch -QW job; cat out
SBATCH_JOB_NAME=variable sbatch -QW <job; cat out
SBATCH_JOB_NAME=variable sbatch -QW --job-n=option --mem-per-cpu=5 job; cat out`, `
directive 1024/
variable 1024/
option /5`},
		{"export", `
export A=1 B=2
for list in ALL NONE A,C=3 ALL,B=4; do sbatch -QW -o out --export=$list --wrap 'echo $A/$B/$C; srun true'; cat out; done
greet() { echo hello; }; export -f greet
LATIN=$'\xe9' sbatch -QW -o out <<<$'#!/bin/bash\n# \xe9\ngreet; printf $LATIN | od -An -tx1'; cat out`, `
1/2/
//
1//3
1/4/
hello
 e9`},
		{"files", `
mkdir work; echo input >work/in; echo old | tee work/appended >work/n.err
id=$(sbatch -W --parsable -J n -D work -i in -o '%x-%9j-%%.out' -e %x.err --wrap 'cat; echo error >&2')
cat "work/n-$(printf %09d $id)-%.out" work/n.err
sbatch -QW -o work/appended --open-mode=append --wrap 'echo new'; cat work/appended
sbatch -QW -o missing/out --wrap true; echo $?`, `
input
error
old
new
1`},
		{"large script", `
{ echo '#!/usr/bin/env bash'; yes '# padding' | head -n 30000; echo 'echo done; exit 7'; } >job
sbatch -QW -o out job; echo $?; cat out`, "7\ndone"},
		{"array", `
id=$(sbatch --parsable -H -a 1-5:2,8%2 --wrap '
	echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MAX; exit $((SLURM_ARRAY_TASK_ID == 3))')
squeue -ho '%i %t %R' | sed "s/^$id/ID/"; scancel ${id}_8; squeue -rho %K
scontrol release $id; wait_for_job $id; cat slurm-${id}_*.out
sacct -XnP -o JobID,JobIDRaw,State,ExitCode -j $id | sed "s/^$id/ID/; s/|$id/|ID/"
sacct -XnP -o State -j ${id}000000003`, `
ID_[1,3,5,8%2] PD (JobHeldUser)
1
3
5
1 4 8
3 4 8
5 4 8
ID_1|ID000000001|COMPLETED|0:0
ID_3|ID000000003|FAILED|1:0
ID_5|ID000000005|COMPLETED|0:0
ID_[8%2]|ID|CANCELLED|0:0
FAILED`},
		{"dependencies", `
parent=$(sbatch --parsable -H -J single --wrap 'exit 3')
on_success=$(sbatch --parsable -d afterok:$parent --wrap true)
on_end=$(sbatch --parsable -d afterany:$parent --wrap true)
singleton=$(sbatch --parsable -J single -d singleton --wrap true)
squeue -ho %r -j $on_end,$singleton; scontrol release $parent
for id in $on_success $on_end $singleton; do wait_for_job $id; sacct -XnPo State -j $id; done`, `
Dependency
Dependency
CANCELLED
COMPLETED
COMPLETED`},
		{"placement", `
run_job() {
	sbatch -QW -o out "$@" --wrap 'echo $SLURM_JOB_NUM_NODES $SLURM_JOB_CPUS_PER_NODE $SLURM_TASKS_PER_NODE'; cat out
}
run_job -n3; run_job -n7; run_job -N2 --ntasks-per-node=2 -c2; run_job --exclusive
for option in '-C ssd' '-C disk=ssd|tape' '-x node-1' '-w node-2' --gres=fpga:2; do
	sbatch -QW -o out $option --wrap 'echo $SLURMD_NODENAME'; cat out
done`, `
1 3 3
2 4(x2) 4,3
2 4(x2) 2(x2)
1 4 4
node-2
node-2
node-2
node-2
node-1`},
		{"commands are provided if the node lacks them", `
PATH=/usr/bin:/bin $(which heddle) slurm sbatch -QW -o out --wrap 'srun squeue -ho %t -j $SLURM_JOB_ID'; cat out`, "R"},
		{"nested job outlives its parent", `
cat >child <<'END'
#!/bin/sh
echo started >started; cat parent-ended; srun printenv SLURM_JOB_NAME SLURM_NTASKS
END
mkfifo started parent-ended
PATH=/usr/bin:/bin $(which heddle) slurm salloc -Q -n2 sh -c 'sbatch --parsable -o out child >id; cat started'
: >parent-ended; wait_for_job $(cat id); cat out`, "started\nchild\n1"},
		{"mail warning precedes the id", `sbatch -H --mail-type=END --wrap true`, `
sbatch: warning: --mail-type is ignored: the cluster has no mail channel
Submitted batch job ...`},
		{"rejections", `
for option in --licenses=a --no-such --n=1 '-t 1:2:3:4' --mem=1.5G '-d after:1' '-p none' -c5 -N3 '-N2 -a1' -Mother
do sbatch $option --wrap true; echo $?; done
for script in '#!/bin/sh\r\ntrue\r\n' '\xef\xbb\xbf#!/bin/sh\n' 'true\n' '#!/bin/sh\n#SBATCH word\n'
do printf "$script" | sbatch; echo $?; done
squeue -h`, `
sbatch: error: --licenses is not supported: Heddle has no equivalent
255
sbatch: error: unrecognized option '--no-such'
255
sbatch: error: option '--n' is ambiguous; ...
255
sbatch: error: invalid --time specification: ...
255
sbatch: error: invalid --mem specification: ...
255
sbatch: error: invalid --dependency specification: the type after is not supported; ...
1
sbatch: error: Batch job submission failed: invalid partition specified: ...
1
sbatch: error: Batch job submission failed: Requested node configuration is not available: ...
1
sbatch: error: Batch job submission failed: Requested node configuration is not available: ...
1
sbatch: error: Batch job submission failed: --array is not supported for a job of 2 nodes; ...
1
sbatch: error: --clusters=other is not supported: ...
255
sbatch: error: the batch script has DOS line breaks ...
1
sbatch: error: the batch script begins with a byte-order mark ...
1
sbatch: error: this does not look like a batch script; ...
1
sbatch: error: invalid directive found in the batch script: "word" is not an option
255`},
		{"install keeps other files", `
mkdir bin; touch bin/srun; heddle slurm install bin; ls bin
rm bin/srun; heddle slurm install bin 2>/dev/null && heddle slurm install bin 2>/dev/null && bin/sinfo -V`, `
heddle: cannot install the Slurm commands: bin/srun exists and is not a link to heddle; ...
srun
slurm 22.05.8`},
	})
}
