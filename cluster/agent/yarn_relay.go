package agent

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/agent/relay"
)

// yarnRelay keeps a node's relay open while the active server has Hadoop RPC turned on.
type yarnRelay struct {
	host   *Host
	log    hclog.Logger
	target relay.Target
	// relay is nil while Hadoop RPC is off.
	relay *relay.Relay
	// hostname is the name that the node reports. It is empty until the first update.
	hostname string
}

// updateTarget applies the active server's addresses; rpcAddress is empty if Hadoop RPC is off. Call it before the node
// connects: a node receives no container before its snapshot, which then has the host name and the port. It sets
// m.LastYARNPort.
func (y *yarnRelay) updateTarget(ctx context.Context, natsAddress, rpcAddress string, m *membership) error {
	if rpcAddress == "" {
		y.close()
		if y.hostname == "" {
			y.hostname = relay.SelectEndpoint(ctx, m.Description.Hostname, string(m.Name), natsAddress).Hostname
		}
		y.host.SetEndpoint(m.Name, y.hostname, 0)
		return nil
	}
	y.target.Set(rpcAddress)
	if y.relay != nil {
		return nil
	}
	endpoint := relay.SelectEndpoint(ctx, m.Description.Hostname, string(m.Name), rpcAddress)
	y.hostname = endpoint.Hostname
	listener, err := endpoint.Listen(cmp.Or(m.Description.YARNPort, m.LastYARNPort))
	if err != nil && m.Description.YARNPort == 0 {
		listener, err = endpoint.Listen(0)
	}
	if err != nil {
		return fmt.Errorf("cannot open the port for YARN masters: %w; pass another --yarn-port", err)
	}
	y.relay = relay.Start(listener, &y.target, relay.DefaultLimits, y.log)
	m.LastYARNPort = y.relay.Port()
	y.host.SetEndpoint(m.Name, endpoint.Hostname, y.relay.Port())
	y.log.Info("relaying Hadoop RPC", "hostname", endpoint.Hostname, "listen", listener.Addr())
	return nil
}

func (y *yarnRelay) close() {
	if y.relay != nil {
		y.relay.Close()
		y.relay = nil
	}
}
