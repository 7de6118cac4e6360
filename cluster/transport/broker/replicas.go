package broker

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// IsReplicaCurrent reports whether the leader of stream considers the replica on brokerName up to date.
func (b *Broker) IsReplicaCurrent(ctx context.Context, stream, brokerName string) (isCurrent bool) {
	b.pollStreamInfo(ctx, stream, time.Second, func(info *jetstream.StreamInfo) bool {
		isCurrentPeer := func(peer *jetstream.PeerInfo) bool { return peer.Name == brokerName && peer.Current }
		isCurrent = info != nil && (info.Cluster.Leader == brokerName ||
			slices.ContainsFunc(info.Cluster.Replicas, isCurrentPeer))
		return true
	})
	return isCurrent
}
