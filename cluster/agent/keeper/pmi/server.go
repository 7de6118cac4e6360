//go:build linux

// Package pmi serves MPICH's process management interface, wire protocol 1.1, to the ranks on one node. A rank's
// entries become visible at the next barrier, which the job's application completes. The package is internal.
package pmi

import (
	"fmt"
	"sync"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxStoreBytes bounds the entries of one group over all its barriers.
	maxStoreBytes = 4 * messages.MaxPMIBarrierBytes
	// processMappingKey is the key under which MPICH looks up the ranks that share a node.
	processMappingKey = "PMI_process_mapping"
)

// Server has the groups with ranks on one node. Its methods are safe for concurrent use, and never block.
type Server struct {
	sendArrival func(*messages.PMIArrival)

	// mu also guards the mutable fields of every group and Session.
	mu     sync.Mutex
	groups map[groupKey]*group
}

type groupKey struct {
	cluster messages.ClusterID
	app     messages.AppID
	id      messages.PMIGroupID
}

// group is the state that the local ranks of one MPI job share.
type group struct {
	key        groupKey
	sessions   map[*Session]struct{}
	store      map[string]string
	storeBytes int
	// lastBarrier is the number of the last barrier whose entries are in store.
	lastBarrier messages.BarrierNumber
}

// NewServer returns a server that passes each arrival to sendArrival, which may lose it.
func NewServer(sendArrival func(*messages.PMIArrival)) *Server {
	return &Server{sendArrival: sendArrival, groups: map[groupKey]*group{}}
}

func (s *Server) addSession(session *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := groupKey{session.Container.Cluster, session.Container.App, session.Group.ID}
	if s.groups[key] == nil {
		s.groups[key] = &group{key: key, sessions: map[*Session]struct{}{}, store: map[string]string{}}
		if mapping := session.Group.ProcessMapping; mapping != "" {
			s.groups[key].store[processMappingKey] = mapping
		}
	}
	session.group = s.groups[key]
	session.group.sessions[session] = struct{}{}
}

// HandleResult releases or fails the ranks that wait at the barrier of result. It ignores a duplicate.
func (s *Server) HandleResult(result *messages.PMIBarrierResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[groupKey{result.Container.Cluster, result.Container.App, result.Barrier.Group}]
	if g == nil || result.Barrier.Number != g.lastBarrier+1 {
		return
	}
	failure := result.Failure
	if failure == "" {
		failure = g.applyBarrier(&result.Barrier)
	}
	for session := range g.sessions {
		if session.barrierResult != nil {
			session.barrierResult <- failure
			session.barrierResult = nil
		}
	}
}

// applyBarrier stores the entries of barrier. It returns the reason if the store is full.
func (g *group) applyBarrier(barrier *messages.PMIBarrier) (failure string) {
	g.storeBytes += messages.CountPMIBytes(barrier.Entries...)
	if g.storeBytes > maxStoreBytes {
		return fmt.Sprintf("the ranks have put %d bytes in total (limit %d)", g.storeBytes, maxStoreBytes)
	}
	for _, entry := range barrier.Entries {
		g.store[entry.Key] = entry.Value
	}
	g.lastBarrier = barrier.Number
	return ""
}
