package output

import (
	"net/url"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// unknownUser owns the logs in the store's top-level directory, where earlier releases wrote all logs.
	unknownUser = messages.UserName("")
	// ownerPrefix is the name prefix of a user's subdirectory.
	ownerPrefix = "user-"
	// blockSize is the unit in which file systems are assumed to allocate.
	blockSize = 4 << 10
)

// resource is a kind of limited capacity that logs consume.
type resource int

const (
	resourceBytes resource = iota
	resourceBlocks
	resourceFiles
	// resourceLogs counts finished logs.
	resourceLogs
	resourceCount
)

// usage is an amount of each resource.
type usage [resourceCount]int64

func countBlocks(size int64) int64 { return (size + blockSize - 1) / blockSize }

// owner contains the logs and the usage of one user.
type owner struct {
	user      messages.UserName
	directory string
	diskUsage usage
	// runningLogs contains the logs that have output and have not ended.
	runningLogs map[messages.ContainerID]*taskLog
	// finishedLogs contains the ended logs with data, and markerOnlyLogs the ended logs without data, oldest first.
	finishedLogs, markerOnlyLogs []*taskLog
}

func (s *Store) ensureOwner(user messages.UserName) *owner {
	if s.owners[user] == nil {
		directory := s.dir
		if user != unknownUser {
			directory = filepath.Join(s.dir, ownerPrefix+url.PathEscape(string(user)))
		}
		s.owners[user] = &owner{user: user, directory: directory, runningLogs: map[messages.ContainerID]*taskLog{}}
	}
	return s.owners[user]
}

// addUsage adds amount times sign to the usage of o and of the store.
func (s *Store) addUsage(o *owner, amount usage, sign int64) {
	for kind := range resourceCount {
		o.diskUsage[kind] += sign * amount[kind]
		s.diskUsage[kind] += sign * amount[kind]
	}
}

// findLargestOwner returns the owner with the highest usage of kind, or nil if there is no owner. The usage of writer,
// which may be nil, includes addedAmount, and writer is selected in a tie.
func (s *Store) findLargestOwner(kind resource, writer *owner, addedAmount int64) *owner {
	largestOwner, maxUsage := writer, int64(-1)
	if writer != nil {
		maxUsage = writer.diskUsage[kind] + addedAmount
	}
	for _, o := range s.owners {
		if o.diskUsage[kind] > maxUsage {
			largestOwner, maxUsage = o, o.diskUsage[kind]
		}
	}
	return largestOwner
}

// findLargestRunningLog returns the largest of o.runningLogs, or nil if no running log has a segment.
func (o *owner) findLargestRunningLog() *taskLog {
	var largestLog *taskLog
	for _, l := range o.runningLogs {
		if len(l.segments) > 0 && (largestLog == nil || len(l.segments) > len(largestLog.segments)) {
			largestLog = l
		}
	}
	return largestLog
}
