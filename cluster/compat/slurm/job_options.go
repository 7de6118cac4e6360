package slurm

import (
	"errors"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
)

// getAllocationOptions returns the options that sbatch, srun and salloc share.
func getAllocationOptions() optionSet {
	return optionSet{
		supported: `A|account= b|begin= D|chdir= M|clusters|cluster= comment= C|constraint= cpus-per-gpu=
			c|cpus-per-task= d|dependency= m|distribution= x|exclude= exclusive? G|gpus= gpus-per-node= gpus-per-task=
			gres= h|help H|hold J|job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? F|nodefile= w|nodelist=
			N|nodes= n|ntasks= ntasks-per-gpu= ntasks-per-node|tasks-per-node= O|overcommit p|partition= priority=
			q|qos= Q|quiet reservation= signal= t|time= usage V|version wckey= container-image= container-mounts=
			mail-type= mail-user=`,
		ignored: `acctg-freq= contiguous S|core-spec= cores-per-socket= cpu-freq= delay-boot= B|extra-node-info=
			gpu-bind= gpu-freq= gres-flags= hint= mem-bind|mem_bind= network= ntasks-per-core=
			ntasks-per-socket= s|oversubscribe power= prefer= profile= sockets-per-node= spread-job switches=
			thread-spec= threads-per-core= time-min= use-min-nodes v|verbose container-writable
			no-container-entrypoint no-container-mount-home no-container-remap-root`,
		rejected: `bb= bbf= cluster-constraint= container= deadline= gid= gpus-per-socket= L|licenses= mcs-label=
			k|no-kill? reboot tmp= uid= container-entrypoint container-env= container-mount-home container-name=
			container-readonly container-remap-root container-save= container-workdir=`,
	}
}

func getSbatchOptions() optionSet {
	return getAllocationOptions().mergeOptions(optionSet{
		supported: `a|array= e|error= export= ignore-pbs i|input= kill-on-invalid-dep= no-requeue open-mode= o|output=
			parsable requeue test-only W|wait wrap=`,
		ignored:  `get-user-env? wait-all-nodes=`,
		rejected: `batch= export-file= propagate?`,
	})
}

func getSrunOptions() optionSet {
	return getAllocationOptions().mergeOptions(optionSet{
		supported: `e|error= exact export= I|immediate? i|input= jobid= K|kill-on-bad-exit? l|label mpi= open-mode=
			o|output= overlap E|preserve-env pty r|relative= test-only u|unbuffered W|wait=`,
		ignored: `accel-bind= compress? cpu-bind|cpu_bind= X|disable-status msg-timeout= quit-on-interrupt
			slurmd-debug= T|threads= whole`,
		rejected: `bcast? bcast-exclude= epilog= het-group= multi-prog Z|no-allocate prolog= propagate? resv-ports?
			send-libs? task-epilog= task-prolog= x11?`,
	})
}

func getSallocOptions() optionSet {
	return getAllocationOptions().mergeOptions(optionSet{
		supported: `I|immediate? K|kill-command? no-shell`,
		ignored:   `bell get-user-env? no-bell wait-all-nodes=`,
		rejected:  `x11?`,
	})
}

// allocationVariables are the input variables that follow the prefix SBATCH_, SALLOC_ or, for srun, SLURM_. Those of
// ignored options are omitted.
const allocationVariables = `account clusters constraint container cpus-per-gpu distribution exclusive gpus
	gpus-per-node gpus-per-task gres immediate job-name mem-per-cpu mem-per-gpu MEM_PER_NODE:mem no-kill open-mode
	overcommit partition qos reservation signal TIMELIMIT:time wckey BURST_BUFFER:bb`

const sbatchVariables = allocationVariables + ` ARRAY_INX:array batch error export ignore-pbs input no-requeue output
	requeue wait`

const sallocVariables = allocationVariables + ` KILL_CMD:kill-command`

// stepVariables follow the prefix SLURM_. In an allocation, srun reads only these.
const stepVariables = `JOBID:jobid JOB_ID:jobid NPROCS:ntasks ntasks ntasks-per-node distribution overcommit overlap
	open-mode bcast epilog prolog task-epilog task-prolog wait EXPORT_ENV:export KILL_BAD_EXIT:kill-on-bad-exit
	LABELIO:label MPI_TYPE:mpi REMOTE_CWD:chdir STDERRMODE:error STDINMODE:input STDOUTMODE:output gpus-per-task`

// srunVariables follow the prefix SRUN_.
const srunVariables = `cpus-per-task container EXPORT_ENV:export`

// listMemoryOptions returns the options that specify memory. The one with the highest precedence overrides the rest.
func listMemoryOptions() []string { return []string{"mem", "mem-per-cpu", "mem-per-gpu"} }

// mergeJobSettings concatenates and validates sources, which are in ascending order of precedence.
func (call *invocation) mergeJobSettings(options optionSet, sources ...getopt.Settings) (getopt.Settings, error) {
	for _, source := range sources {
		isUnset := func(name string) bool { return !source.Has(name) }
		if len(slices.DeleteFunc(listMemoryOptions(), isUnset)) > 1 {
			conflict := errors.New("--mem, --mem-per-cpu and --mem-per-gpu are mutually exclusive")
			return nil, statusError{exitFailed, conflict}
		}
	}
	settings := slices.Concat(sources...)
	call.isQuiet = settings.Has("quiet")
	return settings, options.checkSettings(settings)
}

// parseJobCommandLine parses the command line of sbatch, srun or salloc, and returns its operands.
func (call *invocation) parseJobCommandLine(options optionSet, args []string) (getopt.Settings, []string, error) {
	settings, operands, err := options.buildTable().ParseUntilOperand(args)
	if err != nil {
		return nil, nil, newOptionError(err)
	}
	if len(operands) > 0 && operands[0] == ":" {
		return nil, nil, newOptionError(errors.New(`heterogeneous jobs (":") are not supported`))
	}
	return settings, operands, call.printRequestedHelp(options, settings)
}

// newOptionError gives cause the status exitInvalidOption, unless it already has one.
func newOptionError(cause error) error {
	if _, hasStatus := errors.AsType[statusError](cause); hasStatus {
		return cause
	}
	return statusError{exitInvalidOption, cause}
}
