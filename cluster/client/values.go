package client

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// AppID identifies a job, such as "app-12".
type AppID string

// State is the lifecycle state of a job or a task.
type State string

// The job and task states.
const (
	Pending   State = "pending"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Ended reports whether s is a terminal state.
func (s State) Ended() bool { return s == Succeeded || s == Failed || s == Cancelled }

// Cause is the reason why a task ended.
type Cause string

// The termination causes.
const (
	CauseExit         Cause = "exit"
	CauseSignal       Cause = "signal"
	CauseTimeout      Cause = "timeout"
	CauseOutOfMemory  Cause = "out_of_memory"
	CauseLaunchFailed Cause = "launch_failed"
	CauseCancelled    Cause = "cancelled"
	CauseDependency   Cause = "dependency"
	CausePreempted    Cause = "preempted"
	CauseDrained      Cause = "drained"
	CauseLost         Cause = "lost"
	// CauseMissingDirectory means that the submit directory does not exist on the node, and the task wrote files to
	// its fallback directory.
	CauseMissingDirectory Cause = "missing_directory"
	// CauseUnfinished means that a master exited with code 0 although it had registered with RequiresFinish.
	CauseUnfinished Cause = "unfinished"
	// CauseRequeued means that a user requeued the task.
	CauseRequeued Cause = "requeued"
	// CauseImage means that the image is missing, inaccessible, invalid or for another platform. It fails the job.
	CauseImage Cause = "image"
)

// Duration is written as 90s, 1h30m, 2d or never.
type Duration time.Duration

// Never is an infinite duration.
const Never = Duration(messages.Never)

func (d Duration) String() string { return messages.FormatDuration(time.Duration(d)) }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	duration, err := messages.ParseDuration(string(text))
	*d = Duration(duration)
	return err
}

// Resources is an amount of each resource. In JSON, custom resources are top-level keys, as in {"cpu": 0.5, "mem_mib":
// 2048, "gpu": 0, "fpga": 1}.
type Resources struct {
	// CPU is in cores.
	CPU    float64
	MemMiB int64
	GPU    int64
	Custom map[string]int64
}

// MarshalJSON implements json.Marshaler.
func (r Resources) MarshalJSON() ([]byte, error) {
	data := fmt.Appendf(nil, `{"cpu":%s,"mem_mib":%d,"gpu":%d`, strconv.FormatFloat(r.CPU, 'f', -1, 64), r.MemMiB, r.GPU)
	for _, name := range slices.Sorted(maps.Keys(r.Custom)) {
		key, err := json.Marshal(name)
		if err != nil {
			return nil, err
		}
		data = fmt.Appendf(data, ",%s:%d", key, r.Custom[name])
	}
	return append(data, '}'), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Resources) UnmarshalJSON(data []byte) error {
	var amounts map[string]json.Number
	if err := json.Unmarshal(data, &amounts); err != nil {
		return fmt.Errorf("invalid resources %.100q: expected a map of names to numbers with no units, such as %s",
			data, `{"cpu": 0.5, "mem_mib": 2048}`)
	}
	*r = Resources{}
	for name, number := range amounts {
		var err error
		switch name {
		case "cpu":
			r.CPU, err = number.Float64()
		case "mem_mib":
			r.MemMiB, err = number.Int64()
		case "gpu":
			r.GPU, err = number.Int64()
		default:
			if r.Custom == nil {
				r.Custom = map[string]int64{}
			}
			r.Custom[name], err = number.Int64()
		}
		if err != nil {
			return fmt.Errorf("%.40q is not a valid amount of %.40q; only cpu may have a fraction", number, name)
		}
	}
	return nil
}

// String formats the nonzero amounts, as in "cpu=0.5 mem=2G".
func (r Resources) String() string {
	var parts []string
	base := messages.Resources{
		CPU: messages.Millicores(r.CPU*float64(messages.Core) + 0.5), Mem: messages.MiB(r.MemMiB), GPU: r.GPU,
	}
	if !base.IsZero() || len(r.Custom) == 0 {
		parts = append(parts, base.String())
	}
	for _, name := range slices.Sorted(maps.Keys(r.Custom)) {
		parts = append(parts, fmt.Sprintf("%s=%d", name, r.Custom[name]))
	}
	return strings.Join(parts, " ")
}
