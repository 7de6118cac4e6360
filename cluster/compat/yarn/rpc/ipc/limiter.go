package ipc

import (
	"container/list"
	"io"
	"sync"
)

// connectionLimiter enforces the connection counts of Limits. Unauthenticated connections have a limit of their own,
// so they cannot displace authenticated ones.
type connectionLimiter struct {
	limits Limits

	mu sync.Mutex
	// handshakes has the io.Closer of each unauthenticated connection, oldest first.
	handshakes        list.List
	connectionCount   int
	countByIdentifier map[string]int
}

// connectionSlot is the limiter's record of one connection.
type connectionSlot struct {
	handshake       *list.Element
	isAuthenticated bool
	identifier      string
}

func newConnectionLimiter(limits Limits) *connectionLimiter {
	return &connectionLimiter{limits: limits, countByIdentifier: map[string]int{}}
}

// addHandshake counts a new connection. At the limit it closes the oldest unauthenticated one, so that connections
// that send nothing do not block a client that does.
func (l *connectionLimiter) addHandshake(socket io.Closer) *connectionSlot {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handshakes.Len() >= l.limits.MaxHandshakes {
		l.handshakes.Remove(l.handshakes.Front()).(io.Closer).Close()
	}
	return &connectionSlot{handshake: l.handshakes.PushBack(socket)}
}

// markAuthenticated counts slot against the limits of authenticated connections, or returns an error if one is reached.
func (l *connectionLimiter) markAuthenticated(slot *connectionSlot, identifier string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.connectionCount >= l.limits.MaxConnections {
		return NewException(ClassRetriable, "the server has reached its limit of %d RPC connections; retry later",
			l.limits.MaxConnections)
	}
	if l.countByIdentifier[identifier] >= l.limits.MaxConnectionsPerToken {
		return NewException(ClassRetriable, "the token has reached its limit of %d RPC connections; close some",
			l.limits.MaxConnectionsPerToken)
	}
	l.handshakes.Remove(slot.handshake)
	slot.isAuthenticated, slot.identifier = true, identifier
	l.connectionCount++
	l.countByIdentifier[identifier]++
	return nil
}

func (l *connectionLimiter) releaseConnection(slot *connectionSlot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slot.isAuthenticated {
		l.handshakes.Remove(slot.handshake)
		return
	}
	l.connectionCount--
	l.countByIdentifier[slot.identifier]--
	if l.countByIdentifier[slot.identifier] == 0 {
		delete(l.countByIdentifier, slot.identifier)
	}
}
