package local

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

// startReplicatedServers starts all servers of a temporary cluster, and attaches the nodes to the first leader.
func (c *Cluster) startReplicatedServers(ctx context.Context) error {
	// Each server needs three consecutive ports, which are free on its own loopback address.
	addresses := make([]identity.Address, c.options.Servers)
	for i := range addresses {
		addresses[i] = identity.Address{Host: identity.PickRandomLoopbackHost(), Port: 17460}
	}
	if err := server.InitCluster(addresses, "", c.tempDirectory); err != nil {
		return err
	}
	var hasLeader atomic.Bool
	var group errgroup.Group
	leader, startedServers := make(chan int, 1), make([]*server.Server, len(addresses))
	for i, address := range addresses {
		options := c.options.Server
		options.DataDir = filepath.Join(c.tempDirectory, strconv.Itoa(i))
		options.ClusterFile = filepath.Join(c.tempDirectory, server.ClusterFileName)
		options.Listen, options.DisableAgents = address.String(), false
		options.Prepare = func(ctx context.Context, term *server.Term) error {
			if hasLeader.Swap(true) {
				return nil
			}
			leader <- i
			return c.startNodes(ctx, term)
		}
		group.Go(func() (err error) {
			startedServers[i], err = server.Start(ctx, options)
			return err
		})
	}
	err := group.Wait()
	c.standbys = slices.DeleteFunc(startedServers, func(s *server.Server) bool { return s == nil })
	if err != nil {
		return err
	}
	select {
	case i := <-leader:
		c.Server = startedServers[i]
		c.standbys = slices.Delete(startedServers, i, i+1)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
