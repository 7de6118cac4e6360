//go:build linux

package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// The interval at which an arrival is repeated doubles from initialResendInterval to maxResendInterval.
	initialResendInterval = 500 * time.Millisecond
	maxResendInterval     = 4 * time.Second
	// exitCodeFailure is the exit code of a failed rank that has no nonzero code of its own.
	exitCodeFailure = 1
)

// Member identifies one rank.
type Member struct {
	Container messages.ContainerID
	Group     *messages.PMIGroup
	Rank      messages.Rank
}

// Session is the server's end of one rank's connection.
type Session struct {
	Member
	server      *Server
	group       *group
	conn        io.ReadWriteCloser
	closeSignal chan struct{}

	// Only the goroutine of serveRequests uses pendingEntries, the puts since the last barrier, and pendingBytes.
	pendingEntries []messages.PMIEntry
	pendingBytes   int

	// isInitialized is true from the request init until the request finalize.
	isInitialized bool
	// barrierResult is nil unless the rank waits at a barrier. It receives the reason for a failure, or "".
	barrierResult chan string
	failure       *rankFailure
}

// rankFailure is the reason why a rank must be killed, with the exit code to report.
type rankFailure struct {
	exitCode int32
	reason   string
}

func (f *rankFailure) Error() string { return f.reason }

func newFailure(format string, args ...any) *rankFailure {
	return &rankFailure{exitCode: exitCodeFailure, reason: fmt.Sprintf(format, args...)}
}

// OpenSession returns a session for member, and the socket that its process must inherit as PMI_FD. The caller closes
// the socket after the fork. killRank is called at most once, without any lock held, if the rank must be killed.
func (s *Server) OpenSession(member Member, killRank func()) (*Session, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	_ = unix.SetNonblock(fds[0], true) // SetNonblock cannot fail on an open descriptor.
	session := s.newSession(member, os.NewFile(uintptr(fds[0]), "PMI server"))
	go func() {
		if session.serveRequests() {
			killRank()
		}
	}()
	return session, os.NewFile(uintptr(fds[1]), "PMI client"), nil
}

func (s *Server) newSession(member Member, conn io.ReadWriteCloser) *Session {
	session := &Session{Member: member, server: s, conn: conn, closeSignal: make(chan struct{})}
	s.addSession(session)
	return session
}

// serveRequests returns when the connection ends or the rank fails.
func (s *Session) serveRequests() (hasFailed bool) {
	reader := bufio.NewReaderSize(s.conn, maxLineBytes)
	for {
		err := s.serveRequest(reader)
		if failure, isFailure := errors.AsType[*rankFailure](err); isFailure {
			s.server.mu.Lock()
			s.failure = failure
			s.server.mu.Unlock()
			return true
		}
		if err != nil {
			return false
		}
	}
}

func (s *Session) serveRequest(reader *bufio.Reader) error {
	line, err := reader.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return newFailure("sent a PMI request of more than %d bytes", maxLineBytes)
	} else if err != nil {
		return err
	}
	response, err := s.handleRequest(parseRequest(string(line)))
	if err != nil {
		return err
	}
	_, err = io.WriteString(s.conn, response+"\n")
	return err
}

func (s *Session) setInitialized(isInitialized bool) {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.isInitialized = isInitialized
}

func (s *Session) lookUpValue(key string) (value string, found bool) {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	value, found = s.group.store[key]
	return value, found
}

// waitAtBarrier sends the rank's arrival until the barrier has a result, or the session is closed.
func (s *Session) waitAtBarrier() error {
	barrierResult := make(chan string, 1)
	arrival := &messages.PMIArrival{
		Container: s.Container, Group: s.Group.ID, RankCount: s.Group.RankCount, Rank: s.Rank,
		Entries: s.pendingEntries,
	}
	s.pendingEntries, s.pendingBytes = nil, 0
	s.server.mu.Lock()
	s.barrierResult, arrival.Barrier = barrierResult, s.group.lastBarrier+1
	s.server.mu.Unlock()
	for interval := initialResendInterval; ; interval = min(2*interval, maxResendInterval) {
		s.server.sendArrival(arrival)
		select {
		case failure := <-barrierResult:
			if failure != "" {
				return newFailure("cannot pass an MPI barrier: %s", failure)
			}
			return nil
		case <-s.closeSignal:
			return os.ErrClosed
		case <-time.After(interval):
		}
	}
}

// Close ends the session of a rank that has exited with result. If the rank failed or did not finalize, Close makes
// result a failure and sets result.MPIAborted. s may be nil.
func (s *Session) Close(result *messages.Result) {
	if s == nil {
		return
	}
	close(s.closeSignal)
	s.conn.Close()
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	delete(s.group.sessions, s)
	if len(s.group.sessions) == 0 {
		delete(s.server.groups, s.group.key)
	}
	failure := s.failure
	if failure == nil && s.isInitialized && result.Succeeded() {
		failure = newFailure("exited with code 0 without calling MPI_Finalize")
	}
	result.HasAbortedMPI = failure != nil || s.isInitialized
	if failure != nil && (result.Cause == messages.CauseExit || result.Cause == messages.CauseSignal) {
		result.Cause, result.ExitCode = messages.CauseExit, failure.exitCode
		result.Message = messages.FormatSingleLine(fmt.Sprintf("rank %d %s", s.Rank, failure.reason))
	}
}
