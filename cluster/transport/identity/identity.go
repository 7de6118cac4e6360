// Package identity manages a cluster's credentials: the shared secret, the certificate authority and join tokens. It
// also parses server addresses. It is internal.
package identity

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/messages"
)

const secretBytes = 32

// Identity is the content of cluster.json. It grants full control of the cluster.
type Identity struct {
	// Servers lists each server's HOST:PORT. It is empty for a single server.
	Servers []string `json:"servers,omitempty"`
	Secret  []byte   `json:"secret"`
	// CA and CAKey are the PEM CA certificate and its private key.
	CA    string `json:"ca"`
	CAKey string `json:"ca_key"`
}

// New generates the identity of a new cluster of servers.
func New(servers []string) (*Identity, error) {
	id := &Identity{Servers: servers, Secret: make([]byte, secretBytes)}
	rand.Read(id.Secret)
	return id, id.generateCA()
}

// Load reads the identity that datadir.Save wrote to path.
func Load(path string) (*Identity, error) {
	id, err := datadir.Load[Identity](path)
	if err != nil {
		return nil, err
	}
	if _, err := id.parseCA(); err != nil || len(id.Secret) != secretBytes {
		return nil, fmt.Errorf("%s has no valid cluster secret or CA; expected a cluster.json from `heddle cluster init`", path)
	}
	return &id, nil
}

// DeriveSecret returns a secret specific to purpose, from which id.Secret cannot be recovered.
func (id *Identity) DeriveSecret(purpose string) string {
	mac := hmac.New(sha256.New, id.Secret)
	mac.Write([]byte("derive " + purpose))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// AdminSecret returns the key that signs the first admin's token. salt is empty until that token is first replaced.
func (id *Identity) AdminSecret(salt string) []byte {
	if salt == "" {
		return id.Secret
	}
	return []byte(id.DeriveSecret("admin " + salt))
}

// Name returns the cluster's public identifier.
func (id *Identity) Name() string { return id.DeriveSecret("name")[:12] }

// Address is a server's HOST:PORT. Its embedded NATS server uses the next two ports.
type Address struct {
	Host string
	Port int
}

var getHostNamePattern = messages.CompileLazily(`^[A-Za-z0-9_.-]*$`)

// PickRandomLoopbackHost returns one of about 15 million loopback addresses, on which fixed ports are almost certainly
// free.
func PickRandomLoopbackHost() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+mathrand.N(250), mathrand.N(250), 1+mathrand.N(250))
}

// ParseAddress parses HOST:PORT. The host may be empty, and the port may be 0.
func ParseAddress(addressText string) (Address, error) {
	const maxPort = 65533
	host, portText, err := net.SplitHostPort(addressText)
	if err != nil || net.ParseIP(host) == nil && !getHostNamePattern().MatchString(host) {
		return Address{}, fmt.Errorf("%q is not an address; expected HOST:PORT, such as 127.0.0.1:7460 or head1:7460",
			addressText)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port > maxPort {
		return Address{}, fmt.Errorf("the port of %q must be a number up to %d, because NATS uses the next two ports",
			addressText, maxPort)
	}
	return Address{strings.ToLower(host), int(port)}, nil
}

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

// AddPortOffset returns a with offset added to its port. Port 0, which requests an ephemeral port, is unchanged.
func (a Address) AddPortOffset(offset int) Address {
	if a.Port != 0 {
		a.Port += offset
	}
	return a
}

// IsLoopback reports whether a.Host is localhost or a loopback IP address.
func (a Address) IsLoopback() bool { return a.Host == "localhost" || net.ParseIP(a.Host).IsLoopback() }

// IsWildcard reports whether a.Host is empty or an unspecified IP address.
func (a Address) IsWildcard() bool { return a.Host == "" || net.ParseIP(a.Host).IsUnspecified() }

// RequiresTLS reports whether any of addresses is not on loopback.
func RequiresTLS(addresses ...Address) bool {
	return slices.ContainsFunc(addresses, func(a Address) bool { return !a.IsLoopback() })
}

// FormatURLs returns addresses as the server URLs of a context file, with https if useTLS is set.
func FormatURLs(addresses []Address, useTLS bool) []string {
	scheme := "http://"
	if useTLS {
		scheme = "https://"
	}
	var urls []string
	for _, address := range addresses {
		urls = append(urls, scheme+address.String())
	}
	return urls
}

// ParseServers parses and validates the addresses of a cluster's servers.
func ParseServers(addressTexts []string) ([]Address, error) {
	if serverCount := len(addressTexts); serverCount != 1 && serverCount != 3 && serverCount != 5 {
		return nil, fmt.Errorf("a cluster must have 1, 3 or 5 servers, not %d; an even count adds no fault tolerance",
			serverCount)
	}
	var servers []Address
	for _, addressText := range addressTexts {
		server, err := ParseAddress(addressText)
		if err != nil {
			return nil, err
		}
		if server.IsWildcard() || server.Port == 0 {
			return nil, fmt.Errorf("the other servers cannot connect to %q; pass a specific host and a nonzero port",
				addressText)
		}
		for _, otherServer := range servers {
			if otherServer.Host == server.Host && max(otherServer.Port-server.Port, server.Port-otherServer.Port) < 3 {
				return nil, fmt.Errorf("%s and %s overlap, because each server uses three consecutive ports; "+
					"choose ports at least 3 apart", otherServer, server)
			}
			if otherServer.IsLoopback() != server.IsLoopback() {
				return nil, fmt.Errorf("only one of %s and %s is on loopback; pass addresses that every server can reach", otherServer, server)
			}
		}
		servers = append(servers, server)
	}
	return servers, nil
}
