package messages

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

type (
	// AppID numbers the jobs of a cluster from 1.
	AppID uint64
	// ClusterID is generated when a cluster is created, and again at each restore.
	ClusterID uint32
	// Serial numbers the containers of a job from 1.
	Serial uint64
	// TaskIndex identifies a task within its job. Indices count from 0, unless JobSpec.Array lists them.
	TaskIndex int32
	// TaskOrdinal is a task's position, from 0, among the ascending indices of its job.
	TaskOrdinal int32
	// Attempt numbers the executions of a task, or of a master, from 1.
	Attempt int32
	// AskKey identifies an ask within its job.
	AskKey int32
	// Priority orders jobs; higher values are scheduled first.
	Priority int32
	// NodeGeneration changes whenever a node may have lost its records or its containers were declared lost.
	NodeGeneration int64
	// Incarnation distinguishes the instances of one actor across restarts.
	Incarnation uint64
	// RequestID correlates a response with one of its sender's requests. Zero means none.
	RequestID uint64
	// Session numbers the resynchronizations of a node link within an epoch.
	Session uint64
	// KeeperHistory identifies a sequence of a keeper's records in which none is missing.
	KeeperHistory string
	// NodeName names a machine.
	NodeName string
	// Rack names a group of nodes that share a network location.
	Rack string
	// Partition names a set of nodes; the default partition's name is empty.
	Partition string
	// QueuePath is the dot-separated path from root to a queue.
	QueuePath string
	// UserName names a user.
	UserName string
	// GroupName names a group of users.
	GroupName string
	// TriggerName identifies a schedule in the cluster; see GetShortName.
	TriggerName string
)

// The queues that exist without a configuration.
const (
	RootQueue    QueuePath = "root"
	DefaultQueue QueuePath = "root.default"
)

// AnyPartition, in Queue.AccessiblePartitions, gives the queue access to every partition.
const AnyPartition Partition = "*"

const appPrefix = "app-"

func (id AppID) String() string { return appPrefix + strconv.FormatUint(uint64(id), 10) }

// ParseAppID parses "app-12" or "12".
func ParseAppID(idText string) (AppID, error) {
	n, err := strconv.ParseUint(strings.TrimPrefix(idText, appPrefix), 10, 63)
	if err != nil || n == 0 {
		return 0, Invalid("%q is not a job id; expected the form app-12, as `heddle app list` shows", idText)
	}
	return AppID(n), nil
}

// String returns a form that is valid in a file name.
func (id ContainerID) String() string {
	return fmt.Sprintf("%s-%d-%08x", id.App, id.Serial, uint32(id.Cluster))
}

// Compare orders containers by job id, then serial number.
func (id ContainerID) Compare(otherID ContainerID) int {
	return cmp.Or(cmp.Compare(id.App, otherID.App), cmp.Compare(id.Serial, otherID.Serial),
		cmp.Compare(id.Cluster, otherID.Cluster))
}

// GetFullPath adds the prefix "root." to a path that lacks it. An empty path is returned unchanged.
func (p QueuePath) GetFullPath() QueuePath {
	if p == "" || p.IsWithin(RootQueue) {
		return p
	}
	return RootQueue + "." + p
}

// Parent returns the parent queue's path, which is empty for root.
func (p QueuePath) Parent() QueuePath { return p[:max(0, strings.LastIndexByte(string(p), '.'))] }

// Name returns the last component of the path.
func (p QueuePath) Name() string { return string(p[strings.LastIndexByte(string(p), '.')+1:]) }

// IsWithin reports whether p equals ancestor or is its descendant.
func (p QueuePath) IsWithin(ancestor QueuePath) bool {
	remainder, found := strings.CutPrefix(string(p), string(ancestor))
	return found && (remainder == "" || remainder[0] == '.')
}

// ChildToward returns the child of p that is on the path to descendant.
func (p QueuePath) ChildToward(descendant QueuePath) QueuePath {
	if dot := strings.IndexByte(string(descendant[len(p)+1:]), '.'); dot >= 0 {
		return descendant[:len(p)+1+dot]
	}
	return descendant
}

// Describe formats the partition's name for an error message.
func (p Partition) Describe() string {
	if p == "" {
		return "the default partition"
	}
	return fmt.Sprintf("partition %q", string(p))
}
