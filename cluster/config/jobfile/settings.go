// Package jobfile parses user-written job and trigger settings. One table defines both the flags and the YAML keys, so
// the two formats cannot diverge. It is internal.
package jobfile

import (
	"os"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/hostpaths"
	"github.com/heddle-scheduler/heddle/messages"
)

// Setting is one flag, and one key of a job file.
type Setting struct {
	Name string
	// Value is the placeholder of the argument, such as "SIZE". It is empty for a boolean flag.
	Value string
	Usage string
	// IsRepeatable is set if each occurrence appends to the previous values.
	IsRepeatable bool
	Set          setter
}

type setter = func(job *client.Job, value string) error

func (s Setting) withSetter(set setter) Setting {
	s.Set = set
	return s
}

// Settings lists every job setting except the command.
var Settings = []Setting{
	{"name", "NAME", "the job's name (default: the program name)", false,
		newStringSetter(func(j *client.Job) *string { return &j.Name })},
	{"queue", "QUEUE", "the queue, such as etl.daily (default: by the placement rules)", false,
		newStringSetter(func(j *client.Job) *string { return &j.Queue })},
	{"priority", "N", "the priority within the queue; higher values are scheduled first", false,
		newIntegerSetter(func(j *client.Job) *int32 { return &j.Priority }, -1<<31)},
	{"cpu", "CORES", "cores per task, such as 0.5 (default 1)", false, newAmountSetter(messages.CPU)},
	{"mem", "SIZE", "memory per task, such as 2G; enforced when given (default 256M)", false, newAmountSetter(messages.Mem)},
	{"gpu", "N", "GPUs per task", false, newAmountSetter(messages.GPU)},
	{"resource", "NAME=N", "a custom resource per task", true, setResource},
	{"exclusive", "", "allocate a whole node to each task; --cpu, --mem and --gpu are then minimums", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.Exclusive })},
	{"tasks", "N", "run an array; HEDDLE_TASK_INDEX counts from 0", false,
		newIntegerSetter(func(j *client.Job) *int32 { return &j.Tasks }, 1)},
	{"array", "LIST", "run an array with these values of HEDDLE_TASK_INDEX, such as 1-9:2,20", false, setArray},
	{"max-parallel", "N", "run at most this many tasks at once", false,
		newIntegerSetter(func(j *client.Job) *int32 { return &j.MaxParallel }, 0)},
	{"commands", "FILE", "run each line as a task, by sh -c; - is standard input", false, setCommands},
	{"script", "FILE", "store this script and run the stored copy; the words after -- are its arguments", false, setScript},
	{"upload", "PATH[#NAME]", "store a file or directory, which tasks find as $HEDDLE_UPLOADS/NAME", true,
		newUploadSetter(false)},
	{"upload-archive", "PATH[#NAME]", "store a tar, tar.gz or zip archive, and unpack it to $HEDDLE_UPLOADS/NAME", true,
		newUploadSetter(true)},
	{"image", "REF", "run in this container image: a registry reference, oci:DIR[:TAG] or docker-archive:FILE", false,
		newImageSetter(".")},
	{"mount", "HOST_PATH[:PATH][:ro]", "make this path of the node visible in the image", true, newMountSetter(".")},
	{"env", "K[=V]", "set an environment variable, or copy it from your environment", true, setEnv},
	{"env-all", "", "copy your entire environment", false, setEnvAll},
	{"env-file", "PATH", "a file of variables, read on the node at each start and never stored", false,
		newStringSetter(func(j *client.Job) *string { return &j.EnvFile })},
	{"chdir", "DIR", "the working directory on the node (default: the current directory)", false,
		newStringSetter(func(j *client.Job) *string { return &j.Dir })},
	{"scratch", "", "run in a private temporary directory that is deleted when the task ends", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.Scratch })},
	{"umask", "MODE", "the octal umask of the task and of its --output (default: the current umask)", false, setUmask},
	{"output", "PATH", "write all output to this path on the node; {app}, {task}, {attempt} and {node} are substituted", false,
		newStringSetter(func(j *client.Job) *string { return &j.Output })},
	{"error", "PATH", "write standard error to this path instead; it has the placeholders of --output", false,
		newStringSetter(func(j *client.Job) *string { return &j.Error })},
	{"timeout", "DURATION", "the time limit of each task, such as 1h30m", false, setTimeout},
	{"signal", "SIGNAL@DURATION", "send this signal that long before the time limit, such as USR2@90s", false,
		newStringSetter(func(j *client.Job) *string { return &j.Signal })},
	{"signal-target", "all|main|steps", "the processes of each task that receive --signal (default all)", false,
		newStringSetter(func(j *client.Job) *string { return (*string)(&j.SignalTarget) })},
	{"retries", "N", "the maximum number of retries of a failed task", false,
		newIntegerSetter(func(j *client.Job) *int32 { return &j.Retries }, 0)},
	{"grace", "DURATION", "the time from SIGTERM to SIGKILL (default 10s)", false, setGrace},
	{"wait-children", "", "end a task when its last process exits, and not when its command does", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.WaitChildren })},
	{"on-lost", "rerun|fail", "the policy for a task whose node is lost (default rerun; for a trigger, fail)", false,
		newStringSetter(func(j *client.Job) *string { return &j.OnLost })},
	{"no-requeue", "", "fail a task that is preempted, drained or lost, instead of running it again", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.NoRequeue })},
	{"after", "ID", "start once that job has succeeded", true,
		newListSetter(func(j *client.Job) *[]client.AppID { return &j.After })},
	{"after-any", "ID", "start once that job has ended in any way", true,
		newListSetter(func(j *client.Job) *[]client.AppID { return &j.AfterAny })},
	{"after-failure", "ID", "start once that job has failed or been cancelled", true,
		newListSetter(func(j *client.Job) *[]client.AppID { return &j.AfterFailure })},
	{"singleton", "", "start once your earlier jobs with the same name have ended", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.Singleton })},
	{"after-each", "ID", "start each task once the task of that job with the same index has succeeded", true,
		newListSetter(func(j *client.Job) *[]client.AppID { return &j.AfterEach })},
	{"hold", "", "start no task until the job is released", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.Hold })},
	{"begin", "TIME", "start no earlier than this, such as '2030-01-31 12:00', or 2h from now", false, setBegin},
	{"reservation", "NAME", "start the tasks on the nodes of this advance reservation, while it is active", false,
		newStringSetter(func(j *client.Job) *string { return &j.Reservation })},
	{"gang", "", "start all tasks together or none; they stop and retry together", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.Gang })},
	{"allocation", "", "run the command only in task 0; the other tasks hold their resources for steps", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.Allocation })},
	{"job-token", "", "give tasks $HEDDLE_BIN, and a $HEDDLE_CONTEXT that acts as you while the job is live", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.JobToken })},
	{"max-per-node", "N", "run at most this many tasks on one node", false,
		newIntegerSetter(func(j *client.Job) *int32 { return &j.MaxPerNode }, 0)},
	{"prefer-host", "NODE", "prefer this node", true, newListSetter(func(j *client.Job) *[]string { return &j.PreferHosts })},
	{"prefer-rack", "RACK", "prefer this rack", true, newListSetter(func(j *client.Job) *[]string { return &j.PreferRacks })},
	{"strict-locality", "", "run only on the preferred nodes and racks", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.StrictLocality })},
	{"avoid-host", "NODE", "never run on this node", true, newListSetter(func(j *client.Job) *[]string { return &j.AvoidHosts })},
	{"partition", "NAME", "run in this partition", false, newStringSetter(func(j *client.Job) *string { return &j.Partition })},
	{"require", "K=V", "run only on nodes with this label", true,
		newMapSetter(func(j *client.Job) *map[string]string { return &j.Require })},
	{"master", "", "the command is a master, which requests its own containers", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.Master })},
	{"attempts", "N", "start a failed master up to this many times in all", false,
		newIntegerSetter(func(j *client.Job) *int32 { return &j.Attempts }, 1)},
	{"keep-containers", "", "keep a master's containers for its next attempt", false,
		newBoolSetter(func(j *client.Job) *bool { return &j.KeepContainers })},
	{"master-timeout", "DURATION", "fail the attempt of a master that sends no allocate request for this long", false,
		func(job *client.Job, value string) error { return job.MasterTimeout.UnmarshalText([]byte(value)) }},
	{"notify", "CHANNEL[:EVENTS]", "notify this channel of failed, succeeded, cancelled, started, late, skipped or output",
		true, addSubscription},
	{"mail-to", "ADDRESS", "a recipient of the mail notifications (default: the job's owner)", true, addRecipients},
	{"key", "KEY", "an idempotency key; submitting it again returns the first job", false,
		newStringSetter(func(j *client.Job) *string { return &j.Key })},
	{"as", "USER", "submit for this user (admins only)", false, newStringSetter(func(j *client.Job) *string { return &j.As })},
	{"tag", "K=V", "a key-value annotation that is shown with the job", true,
		newMapSetter(func(j *client.Job) *map[string]string { return &j.Tags })},
}

func newStringSetter(field func(*client.Job) *string) setter {
	return func(job *client.Job, value string) error {
		*field(job) = value
		return nil
	}
}

func newIntegerSetter(field func(*client.Job) *int32, minValue int64) setter {
	return func(job *client.Job, value string) error {
		number, err := strconv.ParseInt(value, 10, 32)
		switch {
		case err != nil:
			return messages.Invalid("%q is not an integer, or is too large for 32 bits", value)
		case number < minValue:
			return messages.Invalid("%d is below the minimum of %d", number, minValue)
		}
		*field(job) = int32(number)
		return nil
	}
}

func newBoolSetter(field func(*client.Job) *bool) setter {
	return func(job *client.Job, value string) (err error) {
		*field(job), err = parseBool(value)
		return err
	}
}

func parseBool(value string) (bool, error) {
	isEnabled, err := strconv.ParseBool(value)
	if err != nil {
		return false, messages.Invalid("%q is neither true nor false", value)
	}
	return isEnabled, nil
}

// newListSetter returns a setter that splits its value at commas and appends the names to field. A name cannot contain
// a comma.
func newListSetter[Name ~string](field func(*client.Job) *[]Name) setter {
	return func(job *client.Job, value string) error {
		for name := range strings.SplitSeq(value, ",") {
			*field(job) = append(*field(job), Name(strings.TrimSpace(name)))
		}
		return nil
	}
}

func newMapSetter(field func(*client.Job) *map[string]string) setter {
	return func(job *client.Job, value string) error {
		key, remainder, found := strings.Cut(value, "=")
		if !found {
			return messages.Invalid("%q has no value; expected KEY=VALUE", value)
		}
		setMapEntry(field(job), key, remainder)
		return nil
	}
}

func setMapEntry[V any](pairs *map[string]V, key string, value V) {
	if *pairs == nil {
		*pairs = map[string]V{}
	}
	(*pairs)[key] = value
}

func newAmountSetter(name messages.ResourceName) setter {
	return func(job *client.Job, value string) error {
		amount, err := messages.ParseAmount(name, value)
		switch {
		case err != nil:
			return err
		case amount == 0 && (name == messages.CPU || name == messages.Mem):
			return messages.Invalid("%s is 0; specify a positive amount, or omit it for the default", name)
		case name == messages.CPU:
			job.Resources.CPU = messages.Millicores(amount).Cores()
		case name == messages.Mem:
			job.Resources.MemMiB = amount
		case name == messages.GPU:
			job.Resources.GPU = amount
		default:
			setMapEntry(&job.Resources.Custom, string(name), amount)
		}
		return nil
	}
}

func setResource(job *client.Job, value string) error {
	name, count, found := strings.Cut(value, "=")
	if !found {
		return messages.Invalid("%q has no amount; expected NAME=N", value)
	}
	return newAmountSetter(messages.ResourceName(name))(job, count)
}

func setEnv(job *client.Job, value string) error {
	name, envValue, found := strings.Cut(value, "=")
	if !found {
		envValue, found = os.LookupEnv(name)
		if !found {
			return messages.Invalid("%q is not set in the environment; export it, or specify NAME=VALUE", name)
		}
	}
	setMapEntry(&job.Env, name, envValue)
	return nil
}

// setEnvAll copies the environment, except HEDDLE_* variables, which may contain a join token or describe another task,
// and CUDA_VISIBLE_DEVICES, which refers to the submitter's machine.
// A job with an image also keeps the image's search paths.
func setEnvAll(job *client.Job, value string) error {
	if isEnabled, err := parseBool(value); !isEnabled {
		return err
	}
	for _, entry := range os.Environ() {
		name, inheritedValue, _ := strings.Cut(entry, "=")
		if job.Image != "" && hostpaths.IsSoftwareVariable(name) {
			continue
		}
		if _, isSet := job.Env[name]; !isSet && name != "" && !strings.HasPrefix(name, "HEDDLE_") &&
			name != "CUDA_VISIBLE_DEVICES" {
			setMapEntry(&job.Env, name, inheritedValue)
		}
	}
	return nil
}

func setTimeout(job *client.Job, value string) error {
	if err := job.Timeout.UnmarshalText([]byte(value)); err != nil || job.Timeout != 0 {
		return err
	}
	return messages.Invalid("a time limit of %s would stop each task immediately; specify never for no limit", value)
}

func setGrace(job *client.Job, value string) error {
	job.Grace = new(client.Duration)
	return job.Grace.UnmarshalText([]byte(value))
}

func setUmask(job *client.Job, value string) error {
	umask, err := messages.ParseUmask(value)
	job.Umask = umask.String()
	return err
}
