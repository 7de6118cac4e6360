package broker

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

// IsOutOfSpace reports whether JetStream has failed with ENOSPC, after which it stores nothing until the broker
// restarts.
func (b *Broker) IsOutOfSpace() bool {
	if !b.nats.JetStreamEnabled() {
		return true
	}
	return strings.Contains(b.nats.Healthz(&server.HealthzOptions{}).Error, syscall.ENOSPC.Error())
}

// WaitForLocalReplica waits until this broker's replica of stream has every message stored before the call. It returns
// false if ctx is done first. Reading the stream is not sufficient, because any replica may respond.
func (b *Broker) WaitForLocalReplica(ctx context.Context, stream string) bool {
	var targetSequence uint64
	return b.pollStreamInfo(ctx, stream, 100*time.Millisecond, func(info *jetstream.StreamInfo) bool {
		if targetSequence == 0 && info != nil && info.Cluster.Leader != "" {
			targetSequence = info.State.LastSeq
		}
		return targetSequence > 0 && b.getLocalLastSequence(stream) >= targetSequence
	})
}

func (b *Broker) getLocalLastSequence(stream string) uint64 {
	localInfo, err := b.nats.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
	if err != nil {
		return 0
	}
	for _, account := range localInfo.AccountDetails {
		for i := range account.Streams {
			if account.Streams[i].Name == stream {
				return account.Streams[i].State.LastSeq
			}
		}
	}
	return 0
}

// WaitForRemoteReplicas waits until each replica of stream on another running broker is current, because a lagging
// replica cannot take over from this broker.
func (b *Broker) WaitForRemoteReplicas(ctx context.Context, stream string) {
	if b.nats.NumRemotes() == 0 {
		return
	}
	b.pollStreamInfo(ctx, stream, 10*time.Millisecond, func(info *jetstream.StreamInfo) bool {
		routes, err := b.nats.Routez(nil)
		if err != nil || info == nil {
			return true
		}
		return !slices.ContainsFunc(info.Cluster.Replicas, func(peer *jetstream.PeerInfo) bool {
			isRouteToPeer := func(route *server.RouteInfo) bool { return route.RemoteName == peer.Name }
			return !peer.Current && slices.ContainsFunc(routes.Routes, isRouteToPeer)
		})
	})
}

// pollStreamInfo calls isDone every interval with the info of the replicated stream, or nil if no broker responds. It
// returns true once isDone returns true, and false if ctx is done first.
func (b *Broker) pollStreamInfo(ctx context.Context, stream string, interval time.Duration, isDone func(*jetstream.StreamInfo) bool) bool {
	conn, err := b.Connect()
	if err != nil {
		return false
	}
	defer conn.Close()
	js, _ := jetstream.New(conn) // jetstream.New fails only for invalid options.
	for ticks := time.Tick(interval); ; {
		var info *jetstream.StreamInfo
		if streamHandle, err := js.Stream(ctx, stream); err == nil && streamHandle.CachedInfo().Cluster != nil {
			info = streamHandle.CachedInfo()
		}
		if isDone(info) {
			return true
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return false
		}
	}
}
