package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

// Offsets of the NATS ports from the HTTP port.
const (
	agentPortOffset = 1
	routePortOffset = 2
)

// portWaitTimeout is how long to wait for a port that is in use. A forked child process keeps the ports of
// a stopped server open until it calls exec.
const portWaitTimeout = 2 * time.Second

// addressConfig contains a server's listen address, and the advertised addresses of the server and its peers.
type addressConfig struct {
	listenAddress, self identity.Address
	// servers lists all servers of the cluster. advertisedAddresses is the same list, or every address of a single
	// server.
	servers, advertisedAddresses []identity.Address
	usesTLS                      bool
}

// resolveAddresses derives the addresses from o and listedServers, which is empty if there is no cluster file.
func resolveAddresses(o Options, listedServers []string) (p addressConfig, err error) {
	p.listenAddress, err = identity.ParseAddress(cmp.Or(o.Listen, DefaultListen))
	if err != nil {
		return p, err
	}
	p.self = p.listenAddress
	if o.Advertise != "" {
		p.self, err = parseAdvertisedAddress(o.Advertise, p.listenAddress.Port)
		if err != nil {
			return p, err
		}
	}
	if o.ClusterFile != "" {
		err = p.resolveClusterMember(o, listedServers)
	} else {
		p.resolveSingleServer()
	}
	p.usesTLS = o.TLS != identity.Files{} || identity.RequiresTLS(p.listenAddress, p.self)
	return p, err
}

func parseAdvertisedAddress(addressText string, port int) (identity.Address, error) {
	if _, _, err := net.SplitHostPort(addressText); err != nil {
		addressText = net.JoinHostPort(strings.Trim(addressText, "[]"), strconv.Itoa(port))
	}
	address, err := identity.ParseAddress(addressText)
	if err == nil && address.IsWildcard() {
		err = fmt.Errorf("--advertise %s is a wildcard address; pass a host name or an IP address of this machine", address)
	}
	return address, err
}

func (p *addressConfig) resolveSingleServer() {
	if p.self.IsWildcard() {
		for _, ip := range listLocalIPs() {
			if ip.IsGlobalUnicast() && (ip.To4() != nil || p.listenAddress.Host == "::") {
				p.advertisedAddresses = append(p.advertisedAddresses, identity.Address{Host: ip.String(), Port: p.self.Port})
			}
		}
		p.self.Host = "127.0.0.1"
	}
	if p.advertisedAddresses == nil {
		p.advertisedAddresses = []identity.Address{p.self}
	}
	p.self = p.advertisedAddresses[0]
	p.servers = []identity.Address{p.self}
}

func (p *addressConfig) resolveClusterMember(o Options, listedServers []string) (err error) {
	p.servers, err = identity.ParseServers(listedServers)
	if err != nil {
		return fmt.Errorf("%s: %w", o.ClusterFile, err)
	}
	p.advertisedAddresses = p.servers
	if o.Listen == "" && o.Advertise == "" || !slices.Contains(p.servers, p.self) {
		matches := slices.DeleteFunc(slices.Clone(p.servers), func(server identity.Address) bool {
			hasOtherPort := o.Listen != "" && server.Port != p.listenAddress.Port
			return o.Advertise != "" || hasOtherPort || !resolvesToListener(server.Host, o.Listen != "", p.listenAddress)
		})
		if len(matches) != 1 {
			return fmt.Errorf("cannot identify this server: %d servers in %s match, expected 1; "+
				"pass --listen with one of %s, or --advertise if the listen address differs",
				len(matches), o.ClusterFile, strings.Join(listedServers, ", "))
		}
		p.self = matches[0]
	}
	if o.Listen == "" {
		p.listenAddress = p.self
		// A machine often resolves its own host name to a loopback address, which peers cannot reach.
		if !p.self.IsLoopback() && (o.Advertise != "" || net.ParseIP(p.self.Host) == nil) {
			p.listenAddress.Host = "0.0.0.0"
		}
	}
	return nil
}

// resolvesToListener reports whether host resolves to listenAddress or, if listenAddress is unset or a wildcard, to a
// local IP.
func resolvesToListener(host string, hasListenFlag bool, listenAddress identity.Address) bool {
	localIPs := listLocalIPs()
	acceptsAnyLocalIP := !hasListenFlag || listenAddress.IsWildcard()
	if !acceptsAnyLocalIP {
		localIPs, _ = net.LookupIP(listenAddress.Host)
	}
	ips, _ := net.LookupIP(host) // An unresolvable host matches no local IP.
	return slices.ContainsFunc(ips, func(ip net.IP) bool {
		return acceptsAnyLocalIP && ip.IsLoopback() || slices.ContainsFunc(localIPs, ip.Equal)
	})
}

func listLocalIPs() []net.IP {
	addresses, _ := net.InterfaceAddrs() // On failure, --advertise must supply the address.
	var ips []net.IP
	for _, address := range addresses {
		if network, isIP := address.(*net.IPNet); isIP {
			ips = append(ips, network.IP)
		}
	}
	return ips
}

// bindPorts opens the HTTP port, and verifies that the NATS ports are free.
func (p *addressConfig) bindPorts(o Options) (net.Listener, error) {
	listener, err := listenWithRetry(p.listenAddress)
	if err != nil {
		return nil, err
	}
	for _, offset := range []int{agentPortOffset, routePortOffset} {
		if offset == agentPortOffset && o.DisableAgents || offset == routePortOffset && !p.isClustered(o) {
			continue
		}
		probe, err := listenWithRetry(p.listenAddress.AddPortOffset(offset))
		if err != nil {
			return nil, errors.Join(err, listener.Close())
		}
		releasePort(probe)
	}
	if p.self.Port == 0 {
		p.self.Port = listener.Addr().(*net.TCPAddr).Port
		p.servers[0] = p.self
		for i := range p.advertisedAddresses {
			p.advertisedAddresses[i].Port = p.self.Port
		}
	}
	return listener, nil
}

// releasePort frees the listener's port immediately, even if a forked child process shares the socket.
func releasePort(listener net.Listener) {
	if socket, err := listener.(*net.TCPListener).SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) })
	}
	listener.Close()
}

// listenUntilPortIsFree retries for portWaitTimeout while address is in use.
func listenUntilPortIsFree(address identity.Address) (net.Listener, error) {
	listener, err := net.Listen("tcp", address.String())
	for startTime := time.Now(); errors.Is(err, syscall.EADDRINUSE) && time.Since(startTime) < portWaitTimeout; {
		time.Sleep(10 * time.Millisecond)
		listener, err = net.Listen("tcp", address.String())
	}
	return listener, err
}

func listenWithRetry(address identity.Address) (net.Listener, error) {
	listener, err := listenUntilPortIsFree(address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf(
			"the address %s is already in use; stop the process that listens on it, "+
				" or pass --listen with the first of three consecutive free ports",
			address,
		)
	case err != nil:
		return nil, fmt.Errorf("cannot listen on %s: %w; pass --listen with an address of this machine", address,
			errors.Unwrap(err))
	}
	return listener, nil
}

// isClustered reports whether the embedded broker forms a NATS cluster with other servers.
func (p *addressConfig) isClustered(o Options) bool { return len(p.servers) > 1 && o.NATS.URL == "" }

// listCertificateHosts returns the host names and IP addresses for the server's certificate.
func (p *addressConfig) listCertificateHosts() []string {
	hosts := []string{p.self.Host, "localhost"}
	if name, err := os.Hostname(); err == nil {
		if _, err := identity.ParseAddress(name + ":0"); err == nil {
			hosts = append(hosts, name)
		}
	}
	if !p.listenAddress.IsWildcard() {
		hosts = append(hosts, p.listenAddress.Host)
	}
	for _, ip := range listLocalIPs() {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// formatBrokerName returns the broker name of the server at index in the cluster file.
func formatBrokerName(index int) string { return fmt.Sprintf("heddle-%d", index+1) }

// buildRoutes configures the NATS routes. Routes always use the cluster's CA, which signs only server certificates.
func (p *addressConfig) buildRoutes(id *identity.Identity) (*broker.Routes, error) {
	routes := &broker.Routes{
		Name:     formatBrokerName(slices.Index(p.servers, p.self)),
		Listen:   p.listenAddress.AddPortOffset(routePortOffset).String(),
		Password: id.DeriveSecret("routes"),
	}
	for _, server := range p.servers {
		routes.Addresses = append(routes.Addresses, server.AddPortOffset(routePortOffset).String())
	}
	if !p.usesTLS {
		return routes, nil
	}
	credentials, err := id.Issue(p.listCertificateHosts())
	routes.TLS = credentials.NewMutualTLSConfig()
	return routes, err
}

func (p *addressConfig) getServerTLSConfig(credentials identity.Credentials) *tls.Config {
	if !p.usesTLS {
		return nil
	}
	return credentials.NewServerTLSConfig()
}
