//go:build linux

package slurm_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestStepOptions(t *testing.T) {
	t.Parallel()
	startCluster(t).runCases(t, []scriptCase{
		{"constraint selects nodes", `
salloc -Q -N2 sh -c 'srun -C ssd printenv SLURMD_NODENAME; srun -C ssd -w node-1 true; srun -C none true; true'`, `
node-2
srun: error: Unable to create step for job ...: Requested node configuration is not available: ... excludes node-1
srun: error: Unable to create step for job ...: Requested node configuration is not available: ... node-1,node-2`},
		{"timing options cause a warning", `
salloc -Q srun -b tomorrow -d afterok:1 -H --signal USR1 -p default -J step printenv SLURM_JOB_NAME`, `
srun: warning: --begin is ignored because nodes are already allocated
srun: warning: --dependency is ignored because nodes are already allocated
srun: warning: --hold is ignored because nodes are already allocated
srun: warning: --signal is ignored because nodes are already allocated
step`},
		{"steps divide a custom resource", `
mkfifo started finish
sbatch -QW -o out -n3 --gres fpga:2 <<'END'; cat out
#!/bin/bash
srun -n1 --gres fpga sh -c 'echo >started; cat finish' &
read <started
srun -n1 --gres fpga echo second
srun -n1 --gres fpga:2 --immediate true
srun -n1 --gres fpga:3 true
: >finish; wait
srun -n1 --gres fpga:2 echo both
END`, `
second
srun: error: Unable to create step for job ...: Requested nodes are busy
srun: error: Unable to create step for job ...: Invalid generic resource (gres) specification: ... fpga:3, ...
both`},
		{"memory above the job's", `
salloc -Q -n2 --mem 100 sh -c 'srun --mem-per-cpu 50 true && srun --mem-per-cpu 51 true; true'`,
			"srun: error: Unable to create step for job ...: Memory required by task is not available: ..."},
		{"GPU visibility", `
mkfifo started finish
sbatch -QW -o out -c4 --gres gpu:3 <<'END'; cat out
#!/bin/bash
list_gpus() { srun "$@" sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES' | sort | xargs; }
list_gpus; list_gpus --gres none; list_gpus -n2 -G2; list_gpus -n3 --gpus-per-task 1
list_gpus -G2 --ntasks-per-gpu 2; list_gpus --ntasks-per-gpu 1
srun -G1 --cpus-per-gpu 3 printenv SLURM_CPUS_ON_NODE
srun -G4 true
srun -G2 sh -c 'echo >started; cat finish' &
read <started; list_gpus -G1; : >finish; wait
END
srun -n2 --ntasks-per-gpu 1 sh -c 'echo $CUDA_VISIBLE_DEVICES' | sort | xargs`, `
0:0,1,2
0:
0:0,1 1:0,1
0:0 1:1 2:2
0:0 1:0 2:1 3:1
0:0 1:1 2:2
3
srun: error: Unable to create step for job ...: Invalid generic resource (gres) specification: ...
0:2
0 1`},
		{"options without an effect on a new job", `srun -r 1 true; srun -Q --mem-per-gpu 1G true`, `
srun: error: --relative is valid only within a job allocation
srun: warning: --mem-per-gpu is ignored because the job requests no GPU`},
		{"missing output directory", `
srun -o missing/out true; echo $?; srun -w node-1 -e 'missing/err-%t' true; echo $?; ls`, `
srun: error: ...missing/out: no such file or directory
1
srun: error: node-1: task 0: ...missing...no such file or directory...
...`},
	})
}

// optionEffects classifies each supported option of sbatch, srun and salloc by its effect.
var optionEffects = struct {
	// jobSamples maps each option that changes a new job to a command line with it. Before a colon, that has the
	// options that the baseline also needs.
	jobSamples map[string]string
	// commandOptions change what the command itself does. The mail options only warn on a cluster without a channel.
	commandOptions string
	// stepOptions apply to a step in an existing job, where warnedOptions cause a warning, and jobOnlyOptions have no
	// effect, as in Slurm. They divide the options of srun that are in jobSamples.
	stepOptions, warnedOptions, jobOnlyOptions string
}{
	jobSamples: map[string]string{
		"account": "-A default", "array": "-a 1", "begin": "-b tomorrow", "chdir": "-D /", "comment": "--comment x",
		"constraint": "-C ssd", "cpus-per-gpu": "-G1:--cpus-per-gpu 2", "cpus-per-task": "-c 2",
		"dependency": "-d singleton", "distribution": "-m cyclic", "error": "-e x", "exclude": "-x node-1",
		"reservation":      "--reservation training",
		"container-image":  "--container-image debian",
		"container-mounts": "--container-image=debian:--container-mounts /srv",
		"exclusive":        "--exclusive", "export": "--export NONE", "gpus": "-G 1", "gpus-per-node": "--gpus-per-node 1",
		"gpus-per-task": "--gpus-per-task 1", "gres": "--gres fpga", "hold": "-H", "input": "-i x", "job-name": "-J x",
		"mem": "--mem 9", "mem-per-cpu": "--mem-per-cpu 9", "mem-per-gpu": "-G1:--mem-per-gpu 9",
		"mincpus": "--mincpus 2", "nice": "--nice", "no-requeue": "--no-requeue", "nodefile": "-F nodes",
		"nodelist": "-w node-1", "nodes": "-N 2", "ntasks": "-n 2", "ntasks-per-gpu": "-G1:--ntasks-per-gpu 2",
		"ntasks-per-node": "--ntasks-per-node 2", "open-mode": "--open-mode append", "output": "-o x",
		"overcommit": "-n2:-O", "partition": "-p none", "priority": "--priority 2", "qos": "-q high",
		"requeue": "--no-requeue:--requeue", "signal": "-t9:--signal USR1", "time": "-t 9", "wckey": "--wckey x",
	},
	commandOptions: `clusters exact help ignore-pbs immediate jobid kill-command kill-on-bad-exit kill-on-invalid-dep
		label mpi no-shell overlap parsable preserve-env pty quiet relative test-only unbuffered usage version wait wrap
		mail-type mail-user`,
	stepOptions: `chdir constraint cpus-per-gpu cpus-per-task distribution error exclude exclusive export gpus
		gpus-per-node gpus-per-task gres input job-name mem mem-per-cpu mem-per-gpu nodefile nodelist nodes ntasks
		ntasks-per-gpu ntasks-per-node open-mode output overcommit time container-image container-mounts`,
	warnedOptions:  "begin dependency hold signal",
	jobOnlyOptions: "account comment mincpus nice partition priority qos reservation wckey",
}

func TestEverySupportedOptionIsClassified(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	stepClasses := strings.Fields(strings.Join(
		[]string{optionEffects.stepOptions, optionEffects.warnedOptions, optionEffects.jobOnlyOptions}, " "))
	for _, command := range []string{"sbatch", "srun", "salloc"} {
		supportedList, _, _ := strings.Cut(c.runScript(t, command+" --help"), "Accepted and ignored")
		for _, match := range regexp.MustCompile(` --([a-z-]+)`).FindAllStringSubmatch(supportedList, -1) {
			name := match[1]
			_, changesJob := optionEffects.jobSamples[name]
			if changesJob == slices.Contains(strings.Fields(optionEffects.commandOptions), name) {
				t.Errorf("%s --%s must be in either jobSamples or commandOptions", command, name)
			}
			if command == "srun" && changesJob && !slices.Contains(stepClasses, name) {
				t.Errorf("the effect of srun --%s on a step of an existing job is not classified", name)
			}
		}
	}
}

func TestEveryJobOptionChangesTheJob(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	script := `echo node-1 >nodes
heddle reservation create training --start 1h --duration 1h --all-nodes --for $(id -un) >/dev/null 2>&1
declare -A baselines
show_job() {
	id=$(sbatch --parsable -b 2100-01-01 "$@" --wrap true) && heddle app show --json app-$id | sed -n '/"job": {/,$p' |
		grep -v '"key"'
}
compare_jobs() {
	: "${baselines[x$1]:=$(show_job $1)}"
	[ "$(show_job $1 $2)" != "${baselines[x$1]}" ] || echo "$2 has no effect"
}
compare_jobs "" --cpu-freq=high
`
	for _, sample := range optionEffects.jobSamples {
		baseline, options, hasBaseline := strings.Cut(sample, ":")
		if !hasBaseline {
			baseline, options = "", sample
		}
		script += "compare_jobs '" + baseline + "' '" + options + "'\n"
	}
	c.runCases(t, []scriptCase{{"sbatch", script, `
--cpu-freq=high has no effect
sbatch: error: Batch job submission failed: invalid partition specified: ...`}})
}
