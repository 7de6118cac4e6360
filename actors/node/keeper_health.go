package node

// maxPendingKeeperRequests is how many consecutive heartbeats or attach requests may get no response before the node
// reports the keeper as unresponsive.
const maxPendingKeeperRequests = 2

// keeperHealth detects a keeper that is alive but does not respond, such as one stopped by SIGSTOP.
type keeperHealth struct {
	pendingRequestCount int
}

func (h *keeperHealth) recordRequest() { h.pendingRequestCount++ }

func (h *keeperHealth) recordResponse() { h.pendingRequestCount = 0 }

func (h *keeperHealth) isUnresponsive() bool { return h.pendingRequestCount > maxPendingKeeperRequests }
