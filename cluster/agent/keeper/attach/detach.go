package attach

import "time"

const (
	// detachTimeout is the clientIdleTime at which a job is detached and its output is no longer buffered.
	detachTimeout = time.Minute
	// detachedRetention is how long a detached job's entry is retained after its last task started.
	detachedRetention = 10 * time.Minute
	// maxContactInterval exceeds two of the server's heartbeat intervals. A longer interval is an outage
	// of the server, the network or the agent, during which no client could have reached the keeper.
	maxContactInterval = 10 * time.Second
	// minContactInterval is the minimum interval between two iterations of RecordServerContact over all jobs.
	minContactInterval = time.Second
	// reconnectTimeout is how long after lastContact the keeper waits for a client to reconnect.
	reconnectTimeout = 2 * time.Minute
)

func (j *job) isDetached() bool { return j.clientIdleTime >= detachTimeout }

// RecordServerContact must be called for each message from the active server. It adds the time since lastContact to
// each job's clientIdleTime, and detaches the jobs that reach detachTimeout.
func (o *Outputs) RecordServerContact() {
	o.mu.Lock()
	defer o.mu.Unlock()
	elapsed := time.Since(o.lastContact)
	if elapsed < minContactInterval {
		return
	}
	o.lastContact = time.Now()
	if elapsed > maxContactInterval {
		return
	}
	for key, owner := range o.jobs {
		if !owner.wasClientActive {
			owner.clientIdleTime += elapsed
		}
		owner.wasClientActive = false
		if !owner.isDetached() {
			continue
		}
		for _, stream := range owner.streams {
			stream.discardBytesBefore(stream.length)
		}
		if owner.onDetach != nil {
			go owner.onDetach()
			owner.onDetach = nil
		}
		o.removeJobIfUnused(key)
	}
}

// IsAwaitingClient reports whether output is buffered for a client that may still reconnect.
func (o *Outputs) IsAwaitingClient() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.usedBytes > 0 && time.Since(o.lastContact) < reconnectTimeout
}
