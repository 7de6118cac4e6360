package relay

import (
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var loopback = Endpoint{BindAddress: netip.MustParseAddr("127.0.0.1")}

// startServer sends name on each connection, and echoes the input after its end.
func startServer(t *testing.T, name string) *net.TCPListener {
	listener := testutil.Must(loopback.Listen(0))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer connection.Close()
				_, _ = io.WriteString(connection, name)
				input, _ := io.ReadAll(connection)
				_, _ = connection.Write(input)
			}()
		}
	}()
	return listener
}

func startRelay(t *testing.T, limits Limits) *Relay {
	r := Start(testutil.Must(loopback.Listen(0)), new(Target), limits, hclog.NewNullLogger())
	t.Cleanup(r.Close)
	return r
}

func dialRelay(t *testing.T, r *Relay) *net.TCPConn {
	connection := testutil.Must(net.DialTCP("tcp", nil, r.listener.Addr().(*net.TCPAddr)))
	t.Cleanup(func() { connection.Close() })
	testutil.RequireNoError(t, connection.SetDeadline(time.Now().Add(time.Minute)))
	return connection
}

func assertServerName(t *testing.T, connection net.Conn, expected string) {
	t.Helper()
	name := make([]byte, len(expected))
	_, err := io.ReadFull(connection, name)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "server name", string(name), expected)
}

func assertRemainingOutput(t *testing.T, connection net.Conn, expected string) {
	t.Helper()
	output, err := io.ReadAll(connection)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "output", string(output), expected)
}

func TestResponseArrivesAfterHalfClose(t *testing.T) {
	r := startRelay(t, DefaultLimits)
	r.target.Set(startServer(t, "s1").Addr().String())
	connection := dialRelay(t, r)
	testutil.Must(io.WriteString(connection, " request"))
	testutil.RequireNoError(t, connection.CloseWrite())
	assertRemainingOutput(t, connection, "s1 request")
}

func TestConnectionWaitsForTheNextActiveServer(t *testing.T) {
	r := startRelay(t, DefaultLimits)
	firstServer, secondServer := startServer(t, "s1"), startServer(t, "s2")
	r.target.Set(firstServer.Addr().String())
	establishedConn := dialRelay(t, r)
	assertServerName(t, establishedConn, "s1")

	firstServer.Close()
	earlyConn := dialRelay(t, r)
	r.target.Clear()
	assertRemainingOutput(t, establishedConn, "")
	duringElection := dialRelay(t, r)
	r.target.Set(secondServer.Addr().String())
	assertServerName(t, earlyConn, "s2")
	assertServerName(t, duringElection, "s2")
}

func TestExcessConnectionIsClosed(t *testing.T) {
	r := startRelay(t, Limits{MaxConnections: 1, IdleTimeout: time.Hour, FailoverTimeout: time.Hour})
	r.target.Set(startServer(t, "s1").Addr().String())
	firstConn := dialRelay(t, r)
	assertServerName(t, firstConn, "s1")
	assertRemainingOutput(t, dialRelay(t, r), "")

	firstConn.Close()
	testutil.WaitUntilNoError(t, func() error {
		_, err := dialRelay(t, r).Read(make([]byte, 1))
		return err
	})
}

func TestTimeoutsCloseTheConnection(t *testing.T) {
	relayWithoutServer := startRelay(t, Limits{MaxConnections: 1, IdleTimeout: time.Hour, FailoverTimeout: time.Millisecond})
	assertRemainingOutput(t, dialRelay(t, relayWithoutServer), "")

	idleRelay := startRelay(t, Limits{MaxConnections: 1, IdleTimeout: time.Millisecond, FailoverTimeout: time.Hour})
	idleRelay.target.Set(startServer(t, "").Addr().String())
	assertRemainingOutput(t, dialRelay(t, idleRelay), "")
}

func TestEndpointIsUsableByOtherNodes(t *testing.T) {
	hosts := map[string][]string{
		"in-dns": {"192.0.2.7"}, "debian": {"127.0.1.1"}, "localhost": {"::1", "127.0.0.1"}, "127.0.0.1": {"127.0.0.1"},
	}
	lookUpHost := func(name string) (addresses []netip.Addr) {
		for _, address := range hosts[name] {
			addresses = append(addresses, netip.MustParseAddr(address))
		}
		return addresses
	}
	for _, test := range []struct{ hostname, machineName, source, expectedHostname, expectedBindAddress string }{
		{"", "in-dns", "192.0.2.7", "in-dns", ""},
		{"", "debian", "192.0.2.7", "192.0.2.7", ""},
		{"", "unknown", "192.0.2.7", "192.0.2.7", ""},
		{"debian", "in-dns", "192.0.2.7", "debian", ""},
		{"", "in-dns", "127.0.0.1", "127.0.0.1", "127.0.0.1"},
		{"", "debian", "127.0.0.1", "debian", "127.0.1.1"},
		{"localhost", "in-dns", "127.0.0.1", "localhost", "127.0.0.1"},
		{"in-dns", "debian", "127.0.0.1", "in-dns", ""},
	} {
		expected := Endpoint{Hostname: test.expectedHostname}
		testutil.RequireNoError(t, expected.BindAddress.UnmarshalText([]byte(test.expectedBindAddress)))
		actual := computeEndpoint(test.hostname, test.machineName, netip.MustParseAddr(test.source), lookUpHost)
		if actual != expected {
			t.Errorf("endpoint of %+v is %+v", test, actual)
		}
	}
}

func TestInvalidFlagValuesAreRejected(t *testing.T) {
	for _, hostname := range []string{"", "n1:8041", "http://n1", "a b", "$(id)", "-n"} {
		testutil.AssertError(t, CheckHostname(hostname), "not a host name")
	}
	for _, hostname := range []string{"n1.example.org", "192.0.2.7", "2001:db8::7"} {
		testutil.RequireNoError(t, CheckHostname(hostname))
	}
	for _, port := range []string{"", "-1", "65536", "http"} {
		_, err := ParsePort(port)
		testutil.AssertError(t, err, "not a port")
	}
}
