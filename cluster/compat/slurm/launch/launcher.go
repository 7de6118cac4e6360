package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// GPUPositionsVariable lists the positions, in CUDA_VISIBLE_DEVICES of the job, of the GPUs of one task of a step.
const GPUPositionsVariable = "SLURM_HEDDLE_GPU_POSITIONS"

const (
	gpuVariable          = "CUDA_VISIBLE_DEVICES"
	commandDirectoryName = "heddle-slurm-commands"
)

// Launcher prepares one process.
type Launcher struct {
	Spec        Spec
	Environment Environment
	// PrivateDirectory contains the task's context file. The node deletes it when the task ends.
	PrivateDirectory string
}

// Hooks are the parts of the launcher that need packages which this one must not import.
type Hooks struct {
	// InstallCommands creates the Slurm commands in a directory.
	InstallCommands func(directory string) error
	// PrepareScript returns the command of the batch script, which receives args.
	PrepareScript func(l *Launcher, args []string) ([]string, error)
}

var errNeedsHook = errors.New("the launch needs a hook")

// Run replaces this process with the batch script or the step's command. It returns an exit status only if that fails.
func Run(args []string, stderr io.Writer, hooks Hooks) int {
	return reportFailure(stderr, prepareAndExecute(args, hooks))
}

// RunWithoutHooks is like Run. If the launch needs a hook, it has no effect and hasRun is false.
func RunWithoutHooks(args []string, stderr io.Writer) (status int, hasRun bool) {
	err := prepareAndExecute(args, Hooks{
		InstallCommands: func(string) error { return errNeedsHook },
		PrepareScript:   func(*Launcher, []string) ([]string, error) { return nil, errNeedsHook },
	})
	if errors.Is(err, errNeedsHook) {
		return 0, false
	}
	return reportFailure(stderr, err), true
}

func reportFailure(stderr io.Writer, err error) (status int) {
	fmt.Fprintf(stderr, "slurmstepd: error: %v\n", err)
	if failure, isExecError := errors.AsType[execError](err); isExecError {
		return int(failure.cause)
	}
	return 1
}

func prepareAndExecute(args []string, hooks Hooks) (err error) {
	l := Launcher{Environment: ParseEnvironment(os.Environ())}
	l.Spec, err = DecodeSpec(l.Environment)
	if err != nil {
		return err
	}
	delete(l.Environment, specVariable)
	for _, entry := range l.Spec.RawVariables {
		l.Environment.setEntry(string(entry))
	}
	l.PrivateDirectory = path.Dir(l.Environment["HEDDLE_CONTEXT"])
	if err := ProvideCommands(l.Environment, l.PrivateDirectory, hooks.InstallCommands); err != nil {
		return err
	}
	l.describeProcess()
	if l.Spec.IsStep {
		l.selectGPUs()
		l.separateSharedMemory()
	} else {
		args, err = hooks.PrepareScript(&l, args)
	}
	if err != nil {
		return err
	}
	return l.executeCommand(args)
}

// ProvideCommands puts the Slurm commands at the start of PATH, unless srun on it is already a link to Heddle.
// installCommands creates them in a directory below privateDirectory.
func ProvideCommands(environment Environment, privateDirectory string, installCommands func(string) error) error {
	// An inherited directory is deleted when the task that created it ends.
	isInherited := func(directory string) bool { return path.Base(directory) == commandDirectoryName }
	environment["PATH"] = strings.Join(slices.DeleteFunc(environment.listSearchPath(), isInherited), ":")
	target, _ := os.Readlink(environment.FindExecutable("srun")) // target is empty unless srun is a link.
	if strings.HasPrefix(path.Base(target), "heddle") {
		return nil
	}
	directory := path.Join(privateDirectory, commandDirectoryName)
	environment["PATH"] = strings.TrimSuffix(directory+":"+environment["PATH"], ":")
	return installCommands(directory)
}

func (l *Launcher) describeProcess() {
	e := l.Environment
	e["SLURM_JOB_USER"] = cmp.Or(e["SLURM_JOB_USER"], e["USER"])
	e.SetNumber(os.Getpid(), "SLURM_TASK_PID")
	e.SetNumber(os.Getuid(), "SLURM_JOB_UID")
	e.SetNumber(os.Getgid(), "SLURM_JOB_GID")
	if restartCount := e.GetNumber("HEDDLE_TASK_ATTEMPT") - 1; restartCount > 0 {
		e.SetNumber(restartCount, "SLURM_RESTART_COUNT")
	}
}

// selectGPUs restricts the process to the GPUs that srun assigned to it, if any.
func (l *Launcher) selectGPUs() {
	positions, isAssigned := l.Environment[GPUPositionsVariable]
	delete(l.Environment, GPUPositionsVariable)
	if isAssigned {
		jobDevices := strings.Split(l.Environment[gpuVariable], ",")
		var devices []string
		for positionText := range strings.SplitSeq(positions, ",") {
			if position, err := strconv.ParseUint(positionText, 10, 16); err == nil && int(position) < len(jobDevices) {
				devices = append(devices, jobDevices[position])
			}
		}
		l.Environment[gpuVariable] = strings.Join(devices, ",")
	}
	l.DescribeGPUs("SLURM_STEP_GPUS")
}

// DescribeGPUs sets listVariable and the GPU count, if the process has GPUs.
func (l *Launcher) DescribeGPUs(listVariable string) {
	if devices := l.Environment[gpuVariable]; devices != "" {
		l.Environment[listVariable] = devices
		l.Environment.SetNumber(strings.Count(devices, ",")+1, "SLURM_GPUS_ON_NODE")
	}
}

// separateSharedMemory gives Open MPI a directory of this task if its node has a loopback address, as under heddle dev.
// Open MPI names its files by the machine, so the ranks of two such nodes would overwrite each other's.
func (l *Launcher) separateSharedMemory() {
	if host := l.Environment["HEDDLE_HOSTNAME"]; host == "::1" || strings.HasPrefix(host, "127.") {
		l.Environment["OMPI_MCA_btl_vader_backing_directory"] = l.PrivateDirectory
	}
}

// execError is a failure to execute the user's program. As in Slurm, the error number becomes the exit status.
type execError struct {
	name  string
	cause syscall.Errno
}

func (e execError) Error() string {
	errorMessage := e.cause.Error()
	return fmt.Sprintf("execve(): %s: %s", e.name, strings.ToUpper(errorMessage[:1])+errorMessage[1:])
}

func (l *Launcher) executeCommand(command []string) error {
	if len(command) == 0 {
		return errors.New("the step has no command")
	}
	err := syscall.Exec(l.Environment.FindExecutable(command[0]), command, l.Environment.ListEntries())
	errorNumber, _ := errors.AsType[syscall.Errno](err)
	return execError{command[0], errorNumber}
}

// FindExecutable searches PATH for name. If that fails, name refers to the working directory, as in Slurm.
func (e Environment) FindExecutable(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, directory := range e.listSearchPath() {
		candidate := path.Join(directory, name)
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate
		}
	}
	return name
}

func (e Environment) listSearchPath() []string {
	if e["PATH"] == "" {
		return nil
	}
	return strings.Split(e["PATH"], ":")
}
