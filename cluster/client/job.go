package client

import "time"

// Job is a job specification. Only Command, Commands, Script or Image is required.
type Job struct {
	// Name defaults to the name of the executable.
	Name string `json:"name,omitempty"`
	// Queue may omit the "root." prefix. If it is empty, the cluster's placement rules select the queue.
	Queue string `json:"queue,omitempty"`
	// Priority orders jobs within the queue, highest first.
	Priority int32 `json:"priority,omitempty"`

	// Command is the executable and its arguments. It is not interpreted by a shell.
	Command []string `json:"command,omitempty"`
	// Commands creates one task for each element, run by sh -c.
	Commands []string `json:"commands,omitempty"`
	// Script is the name of the element of Uploads that is executed. Command then contains only its arguments.
	Script string `json:"script,omitempty"`
	// Uploads are the files and directories that each task finds in $HEDDLE_UPLOADS.
	Uploads []Upload `json:"uploads,omitempty"`
	// Image is the OCI image in which the tasks run: a registry reference, "oci:DIR[:TAG]" or "docker-archive:FILE", with
	// an absolute path on the node. A job without a command runs the image's entry point and command.
	Image string `json:"image,omitempty"`
	// Mounts are the paths of the node that are visible in Image, besides the working directory and the uploads.
	Mounts []Mount `json:"mounts,omitempty"`
	// Tasks is the size of a job array, whose tasks differ in HEDDLE_TASK_INDEX.
	Tasks       int32 `json:"tasks,omitempty"`
	MaxParallel int32 `json:"max_parallel,omitempty"`
	// Array lists the values of HEDDLE_TASK_INDEX, such as "1-9:2,20". It replaces Tasks.
	Array string `json:"array,omitempty"`
	// Exclusive allocates a whole node to each task. Resources is then the minimum capacity of that node.
	Exclusive bool `json:"exclusive,omitempty"`
	// Reservation is the name of the advance reservation in which the tasks start.
	Reservation string `json:"reservation,omitempty"`
	// Resources are per task. A zero CPU or memory uses the default; an explicit memory amount is enforced as a limit.
	Resources Resources `json:"resources,omitzero" required:"false"`

	// Env is added to a login-like environment.
	Env map[string]string `json:"env,omitempty"`
	// EnvFile is the path of an environment file. The node reads it at each task start; its content is never stored.
	EnvFile string `json:"env_file,omitempty"`
	// Dir is the working directory, which must exist on the node.
	Dir string `json:"chdir,omitempty"`
	// SubmitDir is the working directory when Dir is empty. If SubmitDir does not exist on the node, a task that writes
	// files to its fallback directory fails, and the files are retained. If Dir and SubmitDir are both empty, the job
	// runs as if Scratch were set.
	SubmitDir string `json:"submit_dir,omitempty"`
	// Scratch runs each task in a private temporary directory that is deleted when the task ends.
	Scratch bool `json:"scratch,omitempty"`
	// Umask is an octal file mode creation mask, such as "027". Empty means "022".
	Umask string `json:"umask,omitempty"`
	// WaitChildren ends a task when its last process exits, instead of when its command exits.
	WaitChildren bool `json:"wait_children,omitempty"`
	// Output is the path of a file on the node for all output. {app}, {task}, {attempt} and {node} are substituted.
	Output string `json:"output,omitempty"`
	// Error is the path of a file for standard error, which then does not go to Output. It has the same placeholders.
	Error string `json:"error,omitempty"`

	// AttachOutput blocks the tasks while an Attach client lags behind their output. If no client is attached for one
	// minute, the node detaches the output and only logs it.
	AttachOutput bool `json:"attach_output,omitempty"`
	// AttachStdin reads the standard input of a single task, or of a master, from an Attach client.
	AttachStdin bool `json:"attach_stdin,omitempty"`

	// Timeout is the time limit of each task attempt. Zero means the queue's default.
	Timeout Duration `json:"timeout,omitempty"`
	// Signal is a signal and the run time that remains when each task receives it, such as "USR2@90s".
	Signal string `json:"signal,omitempty"`
	// SignalTarget selects the processes that receive Signal. Empty means SignalAll.
	SignalTarget SignalTarget `json:"signal_target,omitempty"`
	// Retries is the maximum number of additional attempts after a failure.
	Retries int32 `json:"retries,omitempty"`
	// Grace is the delay between SIGTERM and SIGKILL. Nil means ten seconds.
	Grace *Duration `json:"grace,omitempty"`
	// OnLost is the policy for a lost task: "rerun" or "fail".
	OnLost string `json:"on_lost,omitempty"`
	// After lists the jobs that must succeed before this job starts. AfterAny lists the jobs that must end, in any
	// terminal state.
	After    []AppID `json:"after,omitempty"`
	AfterAny []AppID `json:"after_any,omitempty"`
	// AfterFailure lists the jobs that must fail or be cancelled. If one succeeds, this job is cancelled.
	AfterFailure []AppID `json:"after_failure,omitempty"`
	// Singleton starts the job once the owner's earlier jobs with the same Name have ended.
	Singleton bool `json:"singleton,omitempty"`
	// AfterEach lists the jobs whose task with the same index must succeed before each task starts. A task whose index
	// such a job lacks waits for that whole job to succeed.
	AfterEach []AppID `json:"after_each,omitempty"`
	// Hold submits the job held; see Client.Release.
	Hold bool `json:"hold,omitempty"`
	// Begin is the earliest start time. The zero value means none.
	Begin time.Time `json:"begin,omitzero" required:"false"`
	// NoRequeue fails a task that is preempted, drained or lost, instead of running it again.
	NoRequeue bool `json:"no_requeue,omitempty"`

	// Gang starts all tasks atomically.
	Gang           bool     `json:"gang,omitempty"`
	MaxPerNode     int32    `json:"max_per_node,omitempty"`
	PreferHosts    []string `json:"prefer_hosts,omitempty"`
	PreferRacks    []string `json:"prefer_racks,omitempty"`
	StrictLocality bool     `json:"strict_locality,omitempty"`
	AvoidHosts     []string `json:"avoid_hosts,omitempty"`
	Partition      string   `json:"partition,omitempty"`
	// Require lists labels that a node must have.
	Require map[string]string `json:"require,omitempty"`

	// Allocation runs Command only in task 0, with whose result the job ends. The other tasks, which form a gang with
	// task 0, hold their resources for steps. Without a command, the job lasts until EndAllocation.
	Allocation bool `json:"allocation,omitempty"`
	// ClientTimeout cancels an allocation without a command that is not renewed for this duration; see KeepAllocation.
	// Zero means one minute.
	ClientTimeout Duration `json:"client_timeout,omitempty"`
	// JobToken gives each task HEDDLE_CONTEXT, with a token that acts as the job's owner while the job is live, and
	// HEDDLE_BIN, the path of the node's heddle binary. The first word of Command may then be BinaryCommand.
	JobToken bool `json:"job_token,omitempty"`

	// Master marks the command as an application master, which requests its own containers; see the Master type.
	Master bool `json:"master,omitempty"`
	// Unmanaged marks the master as running outside the cluster. The job then has no command.
	Unmanaged      bool  `json:"unmanaged,omitempty"`
	Attempts       int32 `json:"attempts,omitempty"`
	KeepContainers bool  `json:"keep_containers,omitempty"`
	// MasterTimeout fails the attempt of a master that sends no allocate request for this duration. Zero means no limit.
	MasterTimeout Duration `json:"master_timeout,omitempty"`

	// Notify lists subscriptions of the form CHANNEL[:EVENT,...]; see Client.Channels.
	Notify []string `json:"notify,omitempty"`
	// MailTo lists the recipients of the mail channels in Notify. The default is the job's owner.
	MailTo []string `json:"mail_to,omitempty"`

	// Key is an idempotency key: a second submission by the same user returns the first job.
	Key string `json:"key,omitempty"`
	// As is the user on whose behalf an admin submits.
	As   string            `json:"as,omitempty"`
	Tags map[string]string `json:"tags,omitempty"`
}
