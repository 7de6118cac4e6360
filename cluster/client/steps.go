package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
)

// BinaryCommand, as the first word of a command in a job with JobToken, runs the node's heddle binary.
const BinaryCommand = "$HEDDLE_BIN"

type (
	// StepNumber numbers the steps of a job from 0.
	StepNumber int32
	// RankIndex numbers the processes of a step from 0.
	RankIndex int32
)

// StepRequest allocates a step number.
type StepRequest struct {
	// Key is an idempotency key: a retried request returns the same step. CreateStep generates a key if it is empty.
	Key string `json:"key" minLength:"1" maxLength:"100"`
	// Tasks lists the indices of the tasks that must be running. Empty selects all running tasks.
	Tasks []int32 `json:"tasks,omitempty"`
}

// Step identifies a set of additional processes in a job's running tasks.
type Step struct {
	App    AppID      `json:"app"`
	Number StepNumber `json:"number"`
	// Tasks lists the tasks in which the step may start, in order of index.
	Tasks []StepTask `json:"tasks"`
}

// StepTask is a running task.
type StepTask struct {
	Index int32 `json:"index"`
	StepContainer
}

// StepContainer is the location of a running task.
type StepContainer struct {
	Node      string `json:"node"`
	Container string `json:"container"`
}

// StepProcess is the part of the launch specification that all ranks of a step have in common.
type StepProcess struct {
	// Command is the executable and its arguments. It is not interpreted by a shell.
	Command []string `json:"command"`
	// Env is added to the task's environment. It cannot override the task's HEDDLE_ and GPU variables.
	Env map[string]string `json:"env,omitempty"`
	// ReplaceEnv adds Env to the login environment instead, so that the job's own variables are not inherited.
	ReplaceEnv bool `json:"replace_env,omitempty"`
	// Dir is the working directory, which must exist on the node. The default is the task's.
	Dir string `json:"chdir,omitempty"`
	// TruncateOutput truncates the ranks' output files instead of appending to them. Each task does so before its first
	// rank starts, so ranks in different tasks must not share a file.
	TruncateOutput bool `json:"truncate,omitempty"`
	// RequireOutputDirectory fails a rank if the directory of its output file is missing, instead of creating it.
	RequireOutputDirectory bool `json:"require_output_directory,omitempty"`
	// DisableMPI gives the ranks no PMI socket, so that they do not form an MPI job.
	DisableMPI bool `json:"no_mpi,omitempty"`
	// Terminal, unless nil, runs the step's only rank on a pseudo-terminal of this size.
	Terminal *WindowSize `json:"terminal,omitempty"`
}

// WindowSize is the size of a terminal in characters.
type WindowSize struct {
	Rows    uint32 `json:"rows"`
	Columns uint32 `json:"columns"`
}

// Rank is one process of a step.
type Rank struct {
	// Task is the index of the task in which RunStep starts the process.
	Task int32 `json:"-"`
	// Env is added to the step's environment.
	Env map[string]string `json:"env,omitempty"`
	// AttachStdin gives the process a copy of the step's standard input.
	AttachStdin bool `json:"attach_stdin,omitempty"`
	// StdinPath, StdoutPath and StderrPath are files on the node, relative to the step's working directory. Without a
	// path, stdout and stderr go to the client, and stdin is /dev/null unless AttachStdin is set.
	StdinPath  string `json:"stdin_path,omitempty"`
	StdoutPath string `json:"stdout_path,omitempty"`
	StderrPath string `json:"stderr_path,omitempty"`
}

// RankExit is the termination status of a rank.
type RankExit struct {
	// ExitCode is 128 plus the signal number after a signal, 126 or 127 after a failed launch, and 1 for a lost rank.
	ExitCode int32 `json:"exit_code"`
	// Cause is CauseExit or CauseSignal, unless the rank could not start or Heddle stopped it.
	Cause   Cause  `json:"cause"`
	Message string `json:"message,omitempty"`
	// StdinBytes is the number of attached stdin bytes that the process read.
	StdinBytes int64 `json:"stdin_bytes,omitempty"`
	// HasAbortedMPI reports that the process left its MPI job without MPI_Finalize. RunStep then kills the other ranks.
	HasAbortedMPI bool `json:"mpi_aborted,omitempty"`
}

// StepLaunch starts a step. It is idempotent: a container starts each step at most once.
type StepLaunch struct {
	StepProcess
	Targets []StepTarget `json:"targets"`
}

// StepTarget lists the ranks to start in one container.
type StepTarget struct {
	StepContainer
	Ranks []IndexedRank `json:"ranks"`
}

// IndexedRank is a Rank with its index. The indices of a StepLaunch count from 0 without a gap.
type IndexedRank struct {
	Index RankIndex `json:"index"`
	Rank
}

// StepSignal signals the process group of each rank in Containers, or resizes the step's terminal.
type StepSignal struct {
	Containers []StepContainer `json:"containers" minItems:"1"`
	// Signal is a name such as "SIGINT". Exactly one of Signal and WindowSize is set.
	Signal     string      `json:"signal,omitempty"`
	WindowSize *WindowSize `json:"window_size,omitempty"`
	// Sequence, unless zero, makes the request idempotent. It must exceed that of the step's previous request.
	Sequence uint64 `json:"sequence,omitempty"`
}

// StepAck is one container's response to a StepLaunch or a StepSignal.
type StepAck struct {
	// Error is set if the node did not accept the request. With CodeUnavailable or CodeUnanswered it may be retried.
	Error *Error `json:"error,omitempty"`
}

// CreateStep allocates the number of a step in a running job, and starts no process. Pass the result to RunStep.
func (c *Client) CreateStep(ctx context.Context, id AppID, request StepRequest) (Step, error) {
	request.Key = cmp.Or(request.Key, rand.Text())
	return Call[Step](ctx, c, newIdempotentPost(id, "/steps", request))
}

// StartStep returns one StepAck for each element of launch.Targets. RunStep is a higher-level interface.
func (c *Client) StartStep(ctx context.Context, id AppID, step StepNumber, launch StepLaunch) ([]StepAck, error) {
	return Call[[]StepAck](ctx, c, newIdempotentPost(id, fmt.Sprintf("/steps/%d/start", step), launch))
}

// SignalStep returns one StepAck for each element of signal.Containers. RunStep is a higher-level interface.
func (c *Client) SignalStep(ctx context.Context, id AppID, step StepNumber, signal StepSignal) ([]StepAck, error) {
	request := newIdempotentPost(id, fmt.Sprintf("/steps/%d/signal", step), signal)
	request.Repeatable = signal.Sequence != 0
	return Call[[]StepAck](ctx, c, request)
}

func newIdempotentPost(id AppID, pathSuffix string, body any) Request {
	return Request{Method: http.MethodPost, Path: id.buildPath(pathSuffix), Body: body, Repeatable: true}
}
