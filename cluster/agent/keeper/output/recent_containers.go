package output

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxJobs = 10_000
	// arrivalTimeout is how long a reader waits for an unknown container to start on the node.
	arrivalTimeout = 30 * time.Second
)

// recentContainers distinguishes a container that ended without output, and so has no file, from one that has not
// started yet. A job's containers start in serial order, so it stores only the highest serial of each recent job.
type recentContainers struct {
	maxSerials        map[jobKey]messages.Serial
	jobs              []jobKey
	firstRequestTimes map[messages.ContainerID]time.Time
}

type jobKey struct {
	cluster messages.ClusterID
	app     messages.AppID
}

func loadRecentContainers(path string) recentContainers {
	v := recentContainers{maxSerials: map[jobKey]messages.Serial{}, firstRequestTimes: map[messages.ContainerID]time.Time{}}
	contents, _ := os.ReadFile(path) // If the file is unreadable, readers wait for up to arrivalTimeout.
	for line := range strings.Lines(string(contents)) {
		var id messages.ContainerID
		if _, err := fmt.Sscanf(line, "%d %d %d", &id.Cluster, &id.App, &id.Serial); err == nil {
			v.add(id)
		}
	}
	return v
}

func (v *recentContainers) save(path string) error {
	var contents []byte
	for _, j := range v.jobs {
		contents = fmt.Appendf(contents, "%d %d %d\n", j.cluster, j.app, v.maxSerials[j])
	}
	return os.WriteFile(path, contents, 0o600)
}

func (v *recentContainers) add(id messages.ContainerID) {
	key := jobKey{id.Cluster, id.App}
	if _, isKnown := v.maxSerials[key]; !isKnown {
		v.jobs = append(v.jobs, key)
		if len(v.jobs) > maxJobs {
			delete(v.maxSerials, v.jobs[0])
			v.jobs = v.jobs[1:]
		}
	}
	v.maxSerials[key] = max(v.maxSerials[key], id.Serial)
}

// merge adds the containers recorded in otherContainers to v.
func (v *recentContainers) merge(otherContainers *recentContainers) {
	for _, j := range otherContainers.jobs {
		v.add(messages.ContainerID{Cluster: j.cluster, App: j.app, Serial: otherContainers.maxSerials[j]})
	}
}

// isFinished reports whether a container without a log has already run on this node, or has not arrived within
// arrivalTimeout.
func (v *recentContainers) isFinished(id messages.ContainerID) bool {
	if id.Serial <= v.maxSerials[jobKey{id.Cluster, id.App}] {
		return true
	}
	requestTime, wasRequested := v.firstRequestTimes[id]
	if !wasRequested {
		if len(v.firstRequestTimes) >= maxJobs {
			clear(v.firstRequestTimes)
		}
		v.firstRequestTimes[id] = time.Now()
	}
	return wasRequested && time.Since(requestTime) >= arrivalTimeout
}
