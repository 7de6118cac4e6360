// Package keeper runs a node's tasks. The keeper is the parent process of every task, stores their records and output,
// and outlives the agent. Client is the agent's interface to it. The package is internal.
package keeper

import (
	"context"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/messages"
)

// DefaultMaxProcesses is the default limit on one task's processes and threads.
const DefaultMaxProcesses = 4096

// DefaultUploadCacheBytes is the default size limit of the upload cache.
const DefaultUploadCacheBytes = 10 << 30

// ImageCommand, as the whole command of a step, denotes the entry point and the command of its task's image.
const ImageCommand = "$HEDDLE_IMAGE_COMMAND"

// DefaultImageCacheBytes is the default size limit of the image cache.
const DefaultImageCacheBytes = 50 << 30

// Options configure a keeper's directory and how it runs tasks.
type Options struct {
	Settings
	// Dir is the keeper's directory. It is created if it does not exist.
	Dir string
	// DataDir contains Dir and the credentials of the agent or server. No mount of an image exposes it.
	DataDir string
	// StopTasksOnExit makes the keeper stop its tasks when Close is called or this process exits.
	StopTasksOnExit bool
	// Logger receives the client's log messages. It may be nil.
	Logger hclog.Logger
}

// Settings are sent by the agent. The latest agent's settings apply to tasks that start afterwards.
type Settings struct {
	Node messages.NodeName
	// Version is the agent's version. A running keeper of another version receives no new tasks.
	Version string
	// RunAs, if set, is the account that all tasks run as.
	RunAs messages.UserName
	// RunsAsSelf runs tasks as this process's account, even if the account is root.
	RunsAsSelf bool
	// Servers (URLs) and CA (PEM) are written to the context file of an application master.
	Servers []string
	CA      string
	// NodeKey is the credential with which the keeper downloads artifacts from Servers.
	NodeKey string
	// GPUs contains the CUDA device name for each GPU index. If GPUs is empty, the index is used as the name.
	GPUs []string
	// GPUDevices lists all GPUs of the machine. A task cannot open those that are not assigned to it.
	GPUDevices []messages.GPUDevice
	Limits
}

// Limits configure the isolation of tasks. A zero value selects the default.
type Limits struct {
	// TaskOutput and NodeOutput limit the bytes of output stored for each task and for the node.
	TaskOutput int64 `json:"task_output,omitempty"`
	NodeOutput int64 `json:"node_output,omitempty"`
	// MaxProcesses bounds the processes and threads of one task.
	MaxProcesses int64 `json:"max_processes,omitempty"`
	// HasStrictCPU limits a task to its requested CPU even while the machine has idle cores.
	HasStrictCPU bool `json:"strict_cpu,omitempty"`
	// DisableCgroups selects polling even if cgroups are available. A change does not affect a running keeper.
	DisableCgroups bool `json:"no_cgroups,omitempty"`
	// UploadCache limits the bytes of cached uploads.
	UploadCache int64 `json:"upload_cache,omitempty"`
	// UploadCacheDir is the absolute path of the upload cache's parent directory. A change does not affect a keeper that
	// has opened its cache.
	UploadCacheDir string `json:"upload_cache_dir,omitempty"`
	// ImageCache and ImageCacheDir are like UploadCache and UploadCacheDir.
	ImageCache    int64  `json:"image_cache,omitempty"`
	ImageCacheDir string `json:"image_cache_dir,omitempty"`
	// OCIRuntime is the name or the absolute path of the OCI runtime. The default is runc, else crun.
	OCIRuntime string `json:"oci_runtime,omitempty"`
}

// ResponseHandler receives an encoded response. It must not retain body.
type ResponseHandler func(tag messages.Tag, body []byte)

// Client is an agent's connection to its keeper.
type Client interface {
	// Send forwards an Attach or a KeeperCommands. It never blocks, and does not retain the message.
	Send(messages.Message)
	// Call returns the keeper's response to a request about one container, or a Failure as the error. Call is safe for
	// concurrent use. The keeper blocks each request for at most outputWaitTimeout.
	Call(context.Context, messages.ContainerRequest) (messages.Message, error)
	// Forward is like Call, but passes the response, including a keeper's Failure, to the handler without decoding it.
	// It calls the handler only if it returns nil.
	Forward(context.Context, messages.ContainerRequest, ResponseHandler) error
	// SetServers replaces Settings.Servers and Settings.CA, for downloads in progress too. It never blocks.
	SetServers(servers []string, ca string)
	// Close closes the connection; no message is delivered after Close returns. The keeper keeps running while it has
	// tasks. With Options.StopTasksOnExit, the keeper instead stops its tasks with CauseDrained, records their results
	// for its next start, and exits before Close returns.
	Close() error
}

// Open connects to the keeper of options.Dir, or starts a keeper. If the running keeper has another version, Open
// starts a second keeper. deliverMessage is called serially and in order with each KeeperSnapshot, KeeperStatusUpdate and
// KeeperLost. After a KeeperLost the client has reconnected, and the keeper waits for an Attach.
func Open(options Options, deliverMessage func(messages.Message)) (Client, error) {
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	return openGroup(options, deliverMessage)
}

// keeperCommand is the hidden first argument that makes the binary run as a keeper.
const keeperCommand = "_keeper"

// init runs the keeper if Open has re-executed the current binary with keeperCommand. Using init lets any binary that
// links this package, including a test binary, run as a keeper, and saves the memory of the packages that are
// initialised later.
func init() {
	if len(os.Args) == 3 && os.Args[1] == keeperCommand {
		os.Exit(runKeeperProcess(os.Args[2]))
	}
}
