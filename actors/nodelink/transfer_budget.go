package nodelink

import (
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxBytesInFlight bounds the total size of the shared specs in transit from all applications to all nodes.
	maxBytesInFlight = 8 << 20
	// transferTimeout is the time after which an unconfirmed transfer stops counting toward maxBytesInFlight.
	transferTimeout = 5 * time.Second
)

// transferBudget admits the links' fetches in order of arrival, so that the server's memory does not grow with
// the size of a spec times the number of nodes. It is not durable: a link repeats a fetch that gets no response.
type transferBudget struct {
	// queue lists the keys of pendingFetches in arrival order.
	queue          []messages.NodeName
	pendingFetches map[messages.NodeName]*messages.FetchSpecs
	// admittedTransfers is sorted by deadline, and may have stale entries that are no longer in inFlightTransfers.
	admittedTransfers []*admittedTransfer
	inFlightTransfers map[messages.NodeName]*admittedTransfer
	bytesInFlight     int
}

type admittedTransfer struct {
	node      messages.NodeName
	byteCount int
	deadline  messages.Time
}

// enqueueFetch queues fetchRequest for node, unless the node already has a transfer in flight.
func (b *transferBudget) enqueueFetch(node messages.NodeName, fetchRequest *messages.FetchSpecs) {
	if b.pendingFetches == nil {
		b.pendingFetches = map[messages.NodeName]*messages.FetchSpecs{}
		b.inFlightTransfers = map[messages.NodeName]*admittedTransfer{}
	}
	if b.inFlightTransfers[node] != nil {
		return
	}
	if b.pendingFetches[node] == nil {
		b.queue = append(b.queue, node)
	}
	b.pendingFetches[node] = fetchRequest
}

func (b *transferBudget) releaseTransfer(node messages.NodeName) {
	if transfer := b.inFlightTransfers[node]; transfer != nil {
		b.bytesInFlight -= transfer.byteCount
		delete(b.inFlightTransfers, node)
	}
}

func (b *transferBudget) expireTransfers(now messages.Time) {
	for ; len(b.admittedTransfers) > 0; b.admittedTransfers = b.admittedTransfers[1:] {
		oldestTransfer := b.admittedTransfers[0]
		if b.inFlightTransfers[oldestTransfer.node] != oldestTransfer {
			continue
		}
		clockSteppedBack := oldestTransfer.deadline > now.Add(transferTimeout)
		if now < oldestTransfer.deadline && !clockSteppedBack {
			return
		}
		b.releaseTransfer(oldestTransfer.node)
	}
}

// admitFetches forwards waiting fetches to their applications while bytesInFlight is below maxBytesInFlight.
func (b *transferBudget) admitFetches(now messages.Time, effects *actors.Effects) {
	b.expireTransfers(now)
	for ; len(b.queue) > 0 && b.bytesInFlight < maxBytesInFlight; b.queue = b.queue[1:] {
		node := b.queue[0]
		fetchRequest := b.pendingFetches[node]
		delete(b.pendingFetches, node)
		transfer := &admittedTransfer{node: node, byteCount: countSpecBytes(fetchRequest.Keys),
			deadline: now.Add(transferTimeout)}
		b.admittedTransfers = append(b.admittedTransfers, transfer)
		b.inFlightTransfers[node] = transfer
		b.bytesInFlight += transfer.byteCount
		effects.SendAs(node.Link(), fetchRequest.App.Address(), fetchRequest)
	}
	if len(b.queue) > 0 {
		effects.WakeAt(b.admittedTransfers[0].deadline)
	}
}

func countSpecBytes(keys []messages.SpecKey) (byteCount int) {
	for _, key := range keys {
		byteCount += int(key.ByteCount)
	}
	return byteCount
}
