package broker

import (
	"crypto/subtle"
	"slices"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxConnectionsPerNode allows for an agent's current connection, an undetected broken connection, and a duplicate
// instance that must receive its rejection. At the limit the oldest connection is closed.
const maxConnectionsPerNode = 4

// NodeKeyVerifier reports whether key is the credential of the node with name.
type NodeKeyVerifier func(name messages.NodeName, key string) bool

// authenticator authenticates NATS clients and assigns their subject permissions.
type authenticator struct {
	nats     *server.Server
	password string

	mu      sync.Mutex
	session *nodeSession
}

// nodeSession tracks the node connections accepted since one call to AcceptNodes.
type nodeSession struct {
	verifyKey   NodeKeyVerifier
	connections map[messages.NodeName][]uint64
	// revocationCount lets authenticateNode detect a concurrent DisconnectNode.
	revocationCount uint64
}

// AcceptNodes accepts connections from the nodes that verifyKey approves, until the caller calls disconnectAll. At all
// other times node connections are rejected.
func (b *Broker) AcceptNodes(verifyKey NodeKeyVerifier) (disconnectAll func()) {
	auth, session := b.auth, &nodeSession{verifyKey: verifyKey, connections: map[messages.NodeName][]uint64{}}
	auth.mu.Lock()
	defer auth.mu.Unlock()
	auth.session = session
	return func() {
		auth.mu.Lock()
		auth.session = nil
		auth.mu.Unlock()
		for _, ids := range session.connections {
			auth.disconnectClients(ids)
		}
	}
}

// DisconnectNode closes the connections of the node with name, after its key was revoked.
func (b *Broker) DisconnectNode(name messages.NodeName) {
	auth := b.auth
	var ids []uint64
	auth.mu.Lock()
	if auth.session != nil {
		ids = auth.session.connections[name]
		delete(auth.session.connections, name)
		auth.session.revocationCount++
	}
	auth.mu.Unlock()
	auth.disconnectClients(ids)
}

// IsNodeConnected reports whether the node with name has a connection, including an undetected broken one.
func (b *Broker) IsNodeConnected(name messages.NodeName) bool {
	auth := b.auth
	auth.mu.Lock()
	defer auth.mu.Unlock()
	return auth.session != nil && slices.ContainsFunc(auth.session.connections[name], auth.isConnectionOpen)
}

func (auth *authenticator) isConnectionOpen(id uint64) bool { return auth.nats.GetClient(id) != nil }

func (auth *authenticator) disconnectClients(ids []uint64) {
	for _, id := range ids {
		_ = auth.nats.DisconnectClientByID(id) // The call fails only if the client has already disconnected.
	}
}

// Check implements server.Authentication. NATS calls it for each new connection.
func (auth *authenticator) Check(client server.ClientAuthentication) bool {
	clientOptions := client.GetOpts()
	if clientOptions.Username == serverUser {
		return subtle.ConstantTimeCompare([]byte(clientOptions.Password), []byte(auth.password)) == 1
	}
	name := messages.NodeName(clientOptions.Username)
	if messages.CheckName("node", name) != nil || !auth.authenticateNode(name, clientOptions.Password, client.GetID()) {
		return false
	}
	peer := router.NewPeer(name)
	client.RegisterUser(&server.User{Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{peer.UpstreamSubject()}},
		Subscribe: &server.SubjectPermission{Allow: []string{peer.DownstreamSubject()}},
	}})
	return true
}

func (auth *authenticator) authenticateNode(name messages.NodeName, key string, id uint64) bool {
	auth.mu.Lock()
	defer auth.mu.Unlock()
	for session := auth.session; session != nil && session == auth.session; {
		revocationCount := session.revocationCount
		auth.mu.Unlock()
		isKeyValid := session.verifyKey(name, key)
		auth.mu.Lock()
		if !isKeyValid {
			return false
		}
		if session == auth.session && session.revocationCount == revocationCount {
			ids := slices.DeleteFunc(session.connections[name], func(connectionID uint64) bool {
				return connectionID == id || !auth.isConnectionOpen(connectionID)
			})
			if len(ids) == maxConnectionsPerNode {
				go auth.disconnectClients([]uint64{ids[0]})
				ids = ids[1:]
			}
			session.connections[name] = append(ids, id)
			return true
		}
	}
	return false
}
