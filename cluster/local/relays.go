package local

import (
	"fmt"
	"net/netip"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/agent/relay"
)

// getNodeEndpoint returns the endpoint of the node with index. Each has its own loopback address from 127.0.0.1 on, so
// that a host list distinguishes the nodes. Simulated nodes share the first.
func (c *Cluster) getNodeEndpoint(index int) relay.Endpoint {
	number := 1
	if !c.options.Simulate {
		number += index
	}
	address := netip.AddrFrom4([4]byte{127, byte(number >> 16), byte(number >> 8), byte(number)})
	return relay.Endpoint{Hostname: address.String(), BindAddress: address}
}

// startRelays gives each node a port for YARN masters, unless rpcAddress is empty. Simulated nodes, of which there may
// be more than ports, share one.
func (c *Cluster) startRelays(rpcAddress string, log hclog.Logger) error {
	if rpcAddress == "" {
		return nil
	}
	target := new(relay.Target)
	target.Set(rpcAddress)
	for index := range c.nodes {
		if index == 0 || !c.options.Simulate {
			listener, err := c.getNodeEndpoint(index).Listen(0)
			if err != nil {
				return fmt.Errorf("cannot open a port for YARN masters: %w", err)
			}
			c.relays = append(c.relays, relay.Start(listener, target, relay.DefaultLimits, log))
		}
		c.nodes[index].Info.YARNPort = int32(c.relays[len(c.relays)-1].Port())
	}
	return nil
}

func (c *Cluster) closeRelays() {
	for _, r := range c.relays {
		r.Close()
	}
}
