package relay

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// lookupTimeout bounds the time by which a name service outage delays a node's registration.
const lookupTimeout = 3 * time.Second

// Port is a TCP port. Zero selects any free port.
type Port uint16

// ParsePort parses a decimal port number.
func ParsePort(portText string) (Port, error) {
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%q is not a port; use a number from 1 to 65535, or 0 for any free port", portText)
	}
	return Port(number), nil
}

// Endpoint is how masters reach a relay.
type Endpoint struct {
	// Hostname is the name or IP address that the node reports.
	Hostname string
	// BindAddress is the address to listen on. The zero value selects all interfaces.
	BindAddress netip.Addr
}

// Listen opens port at the endpoint's address.
func (e Endpoint) Listen(port Port) (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: e.BindAddress.AsSlice(), Port: int(port)})
}

var getHostnamePattern = messages.CompileLazily(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// maxHostnameBytes is not part of hostnamePattern, because a counted repetition is slow to compile at program start.
const maxHostnameBytes = 253

// CheckHostname returns an error unless hostname is a DNS name or an IP address.
func CheckHostname(hostname string) error {
	isDNSName := len(hostname) <= maxHostnameBytes && getHostnamePattern().MatchString(hostname)
	if isDNSName || net.ParseIP(hostname) != nil {
		return nil
	}
	return fmt.Errorf("%q is not a host name or an IP address; "+
		"use one without a scheme or port, such as n1.example.org", hostname)
}

// SelectEndpoint returns the endpoint for a node that relays to serverAddress. hostname is the node's configured name,
// or empty to select nodeName if that resolves to this machine, and otherwise a default from the machine's name.
func SelectEndpoint(ctx context.Context, hostname, nodeName, serverAddress string) Endpoint {
	machineName, _ := os.Hostname() // An empty name does not resolve, so the node reports its IP address.
	// Connecting a UDP socket selects the source address, and sends nothing.
	socket, err := new(net.Dialer).DialContext(ctx, "udp", serverAddress)
	if err != nil {
		return Endpoint{Hostname: cmp.Or(hostname, machineName)} // The relay logs the error for each connection.
	}
	defer socket.Close()
	sourceAddress := socket.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	lookUpHost := func(name string) []netip.Addr {
		addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // A name that fails has no addresses.
		return addresses
	}
	isSource := func(address netip.Addr) bool { return address.Unmap() == sourceAddress }
	if hostname == "" && !sourceAddress.IsLoopback() && slices.ContainsFunc(lookUpHost(nodeName), isSource) {
		hostname = nodeName
	}
	return computeEndpoint(hostname, machineName, sourceAddress, lookUpHost)
}

// computeEndpoint defaults to machineName only if it resolves to an address that other nodes can use. A Spark executor
// binds to the reported name, and many machines resolve their own to 127.0.1.1, or not at all. The relay of a cluster
// on loopback stays on loopback.
func computeEndpoint(hostname, machineName string, source netip.Addr, lookUpHost func(string) []netip.Addr) Endpoint {
	if hostname == "" {
		hostname = source.String()
		if isSuitable(lookUpHost(machineName), source) {
			hostname = machineName
		}
	}
	endpoint := Endpoint{Hostname: hostname}
	if !source.IsLoopback() {
		return endpoint
	}
	// A JVM prefers IPv4 addresses.
	addresses := lookUpHost(hostname)
	index := max(0, slices.IndexFunc(addresses, func(address netip.Addr) bool { return address.Unmap().Is4() }))
	if isSuitable(addresses, source) {
		endpoint.BindAddress = addresses[index].Unmap()
	}
	return endpoint
}

// isSuitable reports whether there are addresses, and each is a loopback address exactly if source is one.
func isSuitable(addresses []netip.Addr, source netip.Addr) bool {
	differsFromSource := func(address netip.Addr) bool { return address.IsLoopback() != source.IsLoopback() }
	return len(addresses) > 0 && !slices.ContainsFunc(addresses, differsFromSource)
}
