// Package router carries actor messages over NATS. ServerTransport is the active server's endpoint, and AgentTransport
// is an agent's. The package is internal.
package router

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// Subjects matches every subject of this package.
const Subjects = subjectPrefix + ">"

const (
	subjectPrefix    = "heddle-router."
	loopbackPrefix   = subjectPrefix + "loop."
	upstreamPrefix   = subjectPrefix + "up."
	downstreamPrefix = subjectPrefix + "down."
)

// Peer is the last token of the two NATS subjects that connect one agent to the server.
type Peer string

// Local is the agent inside the server's process, which hosts multiple nodes. NewPeer never returns this value.
const Local Peer = "=local"

// NewPeer returns the Peer of the node with name. Escaping prevents name from adding a subject token or a wildcard.
func NewPeer(name messages.NodeName) Peer {
	var token strings.Builder
	for _, b := range []byte(name) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b == '-' {
			token.WriteByte(b)
		} else {
			fmt.Fprintf(&token, "=%02X", b)
		}
	}
	return Peer(token.String())
}

// getNodeName is the inverse of NewPeer. It returns "" for Local.
func (p Peer) getNodeName() messages.NodeName {
	name, _ := url.PathUnescape(strings.ReplaceAll(string(p), "=", "%"))
	return messages.NodeName(name)
}

// UpstreamSubject returns the only subject on which the agent may publish.
func (p Peer) UpstreamSubject() string { return upstreamPrefix + string(p) }

// DownstreamSubject returns the only subject to which the agent may subscribe.
func (p Peer) DownstreamSubject() string { return downstreamPrefix + string(p) }
