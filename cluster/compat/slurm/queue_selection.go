package slurm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// defaultQOS is the QOS that every Slurm cluster has. It need not name a queue.
const defaultQOS = "normal"

// queueNames are the options from which a job's queue and partition are selected. Each may be empty.
type queueNames struct{ account, qos, partition string }

func trimRootQueue(path string) string { return strings.TrimPrefix(path, "root.") }

// selectQueue sets the queue and the partition of job, and records in its tags the names that differ from them.
func (call *invocation) selectQueue(ctx context.Context, r *request, job *client.Job) error {
	names := queueNames{r.settings.Get("account"), r.settings.Get("qos"), r.settings.Get("partition")}
	if names == (queueNames{}) {
		return nil
	}
	queues, err := call.client.Queues(ctx, "")
	if err != nil {
		return err
	}
	return names.applyToJob(queues, job)
}

func (n queueNames) applyToJob(queues client.QueueList, job *client.Job) error {
	partitions := append([]string{defaultPartition}, queues.Partitions...)
	partitionQueue := ""
	if n.partition != "" {
		alternatives := strings.Split(n.partition, ",")
		index := slices.IndexFunc(alternatives, func(name string) bool {
			return name != "" && (slices.Contains(partitions, name) || findLeafQueue(queues, name) != "")
		})
		switch {
		case index < 0:
			return fmt.Errorf("invalid partition specified: %.100q is neither a partition (see sinfo) "+
				"nor a queue (see `heddle queue list`)", n.partition)
		case slices.Contains(partitions, alternatives[index]):
			job.Partition = alternatives[index]
		default:
			partitionQueue = alternatives[index]
			job.Tags[tagPartition] = partitionQueue
		}
	}
	candidates := []string{n.account + "." + n.qos, n.account + "." + partitionQueue, n.qos, n.account, partitionQueue}
	for _, name := range candidates {
		if job.Queue == "" {
			job.Queue = findLeafQueue(queues, name)
		}
	}
	if n.account != "" && findLeafQueue(queues, n.account) != job.Queue || job.Queue == "" {
		setTag(job, tagAccount, n.account)
	}
	setTag(job, tagQOS, n.qos)
	return n.checkNames(queues, job.Queue)
}

// checkNames rejects an account or a QOS that names no queue, unless the cluster has only one queue to select.
func (n queueNames) checkNames(queues client.QueueList, selectedQueue string) error {
	if len(listLeafQueues(queues)) <= 1 {
		return nil
	}
	isKnown := func(name string) bool {
		return name == "" || findLeafQueue(queues, name) != "" || strings.Contains("."+selectedQueue+".", "."+name+".")
	}
	const hint = "does not name exactly one leaf queue; `heddle queue list` lists the queues"
	if !isKnown(n.account) {
		return fmt.Errorf("invalid account: --account=%.100q %s", n.account, hint)
	}
	if !isKnown(n.qos) && n.qos != defaultQOS {
		return fmt.Errorf("invalid qos specification: --qos=%.100q %s", n.qos, hint)
	}
	return nil
}

func listLeafQueues(queues client.QueueList) []string {
	var paths []string
	for _, queue := range queues.Queues {
		if queue.Leaf {
			paths = append(paths, trimRootQueue(queue.Path))
		}
	}
	return paths
}

// findLeafQueue returns the leaf queue whose path is name, or else the only one whose path ends with it. It returns the
// empty string if there is none.
func findLeafQueue(queues client.QueueList, name string) string {
	paths := listLeafQueues(queues)
	if slices.Contains(paths, trimRootQueue(name)) {
		return trimRootQueue(name)
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return !strings.HasSuffix(path, "."+name) })
	if len(paths) != 1 {
		return ""
	}
	return paths[0]
}
