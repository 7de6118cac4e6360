package messages

import (
	"cmp"
	"math"
	"net/url"
	"time"
)

const (
	// MinMasterTimeout is the smallest JobSpec.MasterTimeout other than zero.
	MinMasterTimeout = time.Second
	// MaxLaunchTimeout bounds how long an allocated container may have no process.
	MaxLaunchTimeout = time.Hour
	// DefaultFinishMessage is the message of a job whose master set a final state without a message.
	DefaultFinishMessage = "final state set by its master"
	// DefaultPartitionName selects the unnamed partition in a master's ask, where an empty name selects the job's.
	DefaultPartitionName Partition = "default"

	maxMasterURLLength = 2000
)

// IsDeferred reports whether the ask's containers are allocated without a process.
func (w *WorkerAsk) IsDeferred() bool { return w.LaunchTimeout != 0 }

// IsWithdrawal reports whether the ask deletes its key.
func (w *WorkerAsk) IsWithdrawal() bool {
	return len(w.Command) == 0 && w.Image == nil && !w.IsDeferred()
}

// RequiredFeatures returns the features that a node must support to run a container of the ask.
func (w *WorkerAsk) RequiredFeatures() Features {
	if w.IsDeferred() {
		return FeatureDeferredLaunch | FeatureUploads
	}
	if w.Image != nil {
		return FeatureImages
	}
	return 0
}

// Check validates a master's ask.
func (w *WorkerAsk) Check() error {
	ask := &w.Ask
	switch {
	case ask.Key < 0:
		return Invalid("ask %d has a negative key; keys start at 0", ask.Key)
	case w.LaunchTimeout < 0 || w.LaunchTimeout > MaxLaunchTimeout:
		return Invalid("ask %d has a launch_timeout of %s; it must be between 0s and %s",
			ask.Key, w.LaunchTimeout, FormatDuration(MaxLaunchTimeout))
	case w.IsDeferred() && (len(w.Command)+len(w.Env) > 0 || w.Image != nil):
		return Invalid("ask %d has both a launch_timeout and a command, env or image; pass those in the launch request",
			ask.Key)
	case ask.ContainerCount > 0 && w.IsWithdrawal():
		return Invalid("ask %d has no command; set the command that its containers run", ask.Key)
	case ask.IsStrict && len(ask.Hosts)+len(ask.Racks) == 0:
		return Invalid("ask %d is strict but names no host or rack", ask.Key)
	}
	process := Process{Command: w.Command, Env: w.Env, Timeout: w.Timeout, Image: w.Image}
	return cmp.Or(process.Check(), ask.Size.Check(), checkRange("an ask's count", int(ask.ContainerCount), MaxTasks),
		checkRange("the number of an ask's hosts and racks", len(ask.Hosts)+len(ask.Racks), MaxListLength),
		CheckPartition(ask.Partition), CheckLabels(ask.RequiredLabels))
}

// Check validates the task list and the process.
func (l *LaunchWorkers) Check() error {
	process := Process{Command: l.Command, Env: l.Env, Uploads: l.Uploads, Image: l.Image}
	switch {
	case len(l.Tasks) == 0:
		return Invalid("the launch request has no tasks; list the indices of allocated containers")
	case process.RunsImageCommand():
	case len(l.Command) == 0 || l.Command[0] == "":
		return Invalid("the launch request has no command; set the command that its containers run")
	}
	return cmp.Or(checkRange("the number of launched tasks", len(l.Tasks), MaxListLength), process.Check())
}

// Check validates the host, the port and the URL. r may be nil.
func (r *MasterRegistration) Check() error {
	if r == nil {
		return nil
	}
	if r.URL != "" && !IsWebURL(r.URL) {
		return Invalid("the master's URL %.200q is not an http or https URL of at most %d bytes", r.URL, maxMasterURLLength)
	}
	return cmp.Or(CheckText("master's host", r.Host), checkRange("the master's port", int(r.Port), math.MaxUint16))
}

// IsWebURL reports whether rawURL is an absolute HTTP or HTTPS URL that is safe to show as a link.
func IsWebURL(rawURL string) bool {
	if len(rawURL) > maxMasterURLLength || Printable(rawURL) != rawURL {
		return false
	}
	parsedURL, err := url.Parse(rawURL)
	return err == nil && parsedURL.Host != "" && (parsedURL.Scheme == "http" || parsedURL.Scheme == "https")
}
