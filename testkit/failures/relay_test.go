//go:build linux

package failures

import (
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (s siteFixture) waitForOpenNode(name string) (node client.Node) {
	s.waitUntilNoError(func() error {
		node = s.waitForNode(name, "ready")
		return checkCondition(node.Reason == "", "node %s is closed: %s", name, node.Reason)
	})
	return node
}

// assertRelayReachesServer sends the preamble of a client without a token, which the server rejects with a message.
func assertRelayReachesServer(t *testing.T, node client.Node) {
	t.Helper()
	connection, err := net.Dial("tcp", net.JoinHostPort(node.Hostname, strconv.Itoa(int(node.YARNPort))))
	testutil.RequireNoError(t, err)
	defer connection.Close()
	testutil.RequireNoError(t, connection.SetDeadline(time.Now().Add(testutil.Timeout)))
	testutil.Must(io.WriteString(connection, "hrpc\x09\x00\x00"))
	response, err := io.ReadAll(connection)
	testutil.RequireNoError(t, err)
	testutil.AssertContains(t, string(response), "the client has no token")
}

func TestRelayFollowsTheServersSettingAndKeepsItsPort(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	server, agent := s.Servers[0], s.Agents[0]
	testutil.AssertEqual(t, "port without --yarn-rpc", s.waitForOpenNode(agent.Name).YARNPort, 0)

	argumentsWithoutRPC := server.Args
	server.Args = append(server.Args, "--yarn-rpc", server.Machine().IP()+":0")
	testutil.RequireNoError(t, server.Restart())
	node := s.waitForOpenNode(agent.Name)
	assertRelayReachesServer(t, node)
	testutil.AssertContains(t, s.runHeddle("node", "show", agent.Name), node.Hostname, strconv.Itoa(int(node.YARNPort)))

	// The server's restart changes its port, and closes the node until the new agent has registered.
	agent.Kill()
	testutil.RequireNoError(t, server.Restart())
	testutil.RequireNoError(t, agent.Start())
	testutil.AssertEqual(t, "port after a restart", s.waitForOpenNode(agent.Name).YARNPort, node.YARNPort)
	assertRelayReachesServer(t, node)

	server.Args = argumentsWithoutRPC
	testutil.RequireNoError(t, server.Restart())
	testutil.AssertEqual(t, "port after --yarn-rpc was removed", s.waitForOpenNode(agent.Name).YARNPort, 0)
}
