//go:build linux

package pmi

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var testGroup = messages.NewPMIGroup("step-1", []messages.NodeName{"a", "a", "b"})

// testClient is a rank that speaks PMI.
type testClient struct {
	*testing.T
	session    *Session
	socket     *os.File
	reader     *bufio.Reader
	killSignal chan struct{}
}

func startClient(t *testing.T, server *Server, app messages.AppID, rank messages.Rank) *testClient {
	c := &testClient{T: t, killSignal: make(chan struct{})}
	var err error
	member := Member{Container: messages.ContainerID{App: app}, Group: testGroup, Rank: rank}
	c.session, c.socket, err = server.OpenSession(member, func() { close(c.killSignal) })
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { c.socket.Close() })
	c.reader = bufio.NewReader(c.socket)
	c.assertCall("cmd=init pmi_version=1 pmi_subversion=1", "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0")
	return c
}

func (c *testClient) sendRequest(line string) { testutil.Must(fmt.Fprintln(c.socket, line)) }

func (c *testClient) assertResponse(expected string) {
	c.Helper()
	testutil.AssertEqual(c, "the response", testutil.Must(c.reader.ReadString('\n')), expected+"\n")
}

func (c *testClient) assertCall(line, expected string) {
	c.Helper()
	c.sendRequest(line)
	c.assertResponse(expected)
}

// exitWithCode closes the session, and returns the rank's result.
func (c *testClient) exitWithCode(code int32) *messages.Result {
	result := &messages.Result{Cause: messages.CauseExit, ExitCode: code}
	c.session.Close(result)
	return result
}

func newTestServer() (*Server, chan *messages.PMIArrival) {
	arrivals := make(chan *messages.PMIArrival, 100)
	return NewServer(func(arrival *messages.PMIArrival) { arrivals <- arrival }), arrivals
}

func TestEntriesBecomeVisibleAtTheBarrierOfTheirOwnJob(t *testing.T) {
	server, arrivals := newTestServer()
	writer, reader := startClient(t, server, 1, 0), startClient(t, server, 1, 1)
	unrelatedClient := startClient(t, server, 2, 0)
	reader.assertCall("cmd=get kvsname=k key=PMI_process_mapping", "cmd=get_result rc=0 value=(vector,(0,1,2),(1,1,1))")
	reader.assertCall("cmd=get_universe_size", "cmd=universe_size rc=0 size=3")
	writer.assertCall("cmd=put kvsname=k key=address value=a=b c", "cmd=put_result rc=0")
	writer.sendRequest("cmd=barrier_in")
	arrival := <-arrivals
	testutil.AssertEqual(t, "the repeated arrival", (<-arrivals).String(), arrival.String())
	reader.assertCall("cmd=get kvsname=k key=address", "cmd=get_result rc=-1 msg=key_not_found")
	reader.sendRequest("cmd=barrier_in")
	for (<-arrivals).Rank != 1 {
	}
	for range 2 {
		server.HandleResult(&messages.PMIBarrierResult{
			Container: arrival.Container,
			Barrier:   messages.PMIBarrier{Group: arrival.Group, Number: arrival.Barrier, Entries: arrival.Entries},
		})
	}
	writer.assertResponse("cmd=barrier_out rc=0")
	reader.assertResponse("cmd=barrier_out rc=0")
	reader.assertCall("cmd=get kvsname=k key=address", "cmd=get_result rc=0 value=a=b c")
	unrelatedClient.assertCall("cmd=get kvsname=app-1-step-1 key=address", "cmd=get_result rc=-1 msg=key_not_found")

	writer.assertCall("cmd=finalize", "cmd=finalize_ack rc=0")
	result := writer.exitWithCode(0)
	testutil.AssertEqual(t, "success after finalize", result.Succeeded() && !result.HasAbortedMPI, true)
	testutil.AssertContains(t, reader.exitWithCode(0).Message, "rank 1 exited with code 0 without calling MPI_Finalize")
	testutil.AssertEqual(t, "a crash aborts the job", unrelatedClient.exitWithCode(3).HasAbortedMPI, true)
	testutil.AssertEqual(t, "the remaining groups", len(server.groups), 0)
}

func TestFailedRankIsKilledWithTheReason(t *testing.T) {
	for _, testCase := range []struct {
		line, expectedMessage string
		expectedCode          int32
	}{
		{"cmd=abort exitcode=263", "aborted the MPI job with code 263", 7},
		{"cmd=abort exitcode=0", "aborted the MPI job with code 0", 1},
		{"cmd=init pmi_version=2 pmi_subversion=0", "start it with mpirun", 1},
		{"mcmd=spawn", `"spawn", which Heddle does not support`, 1},
		{"cmd=put key=k value=" + strings.Repeat("v", 1024), "limit 1023", 1},
		{strings.Repeat("x", maxLineBytes), "more than 2048 bytes", 1},
		{"cmd=barrier_in", "cannot pass an MPI barrier: rank 2 has exited", 1},
	} {
		var server *Server
		server = NewServer(func(arrival *messages.PMIArrival) {
			barrier := messages.PMIBarrier{Group: arrival.Group, Number: arrival.Barrier}
			server.HandleResult(&messages.PMIBarrierResult{
				Container: arrival.Container, Barrier: barrier, Failure: "rank 2 has exited",
			})
		})
		c := startClient(t, server, 1, 0)
		c.sendRequest(testCase.line)
		<-c.killSignal
		result := c.exitWithCode(137)
		testutil.AssertContains(t, result.Message, testCase.expectedMessage)
		testutil.AssertEqual(t, "the exit code after "+testCase.expectedMessage, result.ExitCode, testCase.expectedCode)
	}
}

func TestProcessMapping(t *testing.T) {
	for nodeLetters, expected := range map[string]string{
		"aaaa": "(vector,(0,1,4))", "aabb": "(vector,(0,2,2))", "abab": "(vector,(0,2,1))", "abcab": "(vector,(0,3,1))",
		"abba": "(vector,(0,1,1),(1,1,2),(0,1,1))", strings.Repeat("abb", 100): "",
	} {
		var nodes []messages.NodeName
		for _, letter := range nodeLetters {
			nodes = append(nodes, messages.NodeName(letter))
		}
		testutil.AssertEqual(t, nodeLetters, messages.NewPMIGroup("id", nodes).ProcessMapping, expected)
	}
}

// scriptedConn reads a fixed input, and records the output.
type scriptedConn struct {
	io.Reader
	strings.Builder
}

func (*scriptedConn) Close() error { return nil }

func FuzzSession(f *testing.F) {
	f.Add("cmd=init pmi_version=1\ncmd=get_maxes\ncmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=a\ncmd=finalize\n")
	f.Add("cmd=abort exitcode=-1\n")
	f.Add("= value=\n\n")
	f.Fuzz(func(t *testing.T, input string) {
		var server *Server
		server = NewServer(func(arrival *messages.PMIArrival) {
			barrier := messages.PMIBarrier{Group: arrival.Group, Number: arrival.Barrier, Entries: arrival.Entries}
			server.HandleResult(&messages.PMIBarrierResult{Barrier: barrier})
		})
		conn := &scriptedConn{Reader: strings.NewReader(input)}
		session := server.newSession(Member{Group: testGroup}, conn)
		hasFailed := session.serveRequests()
		result := &messages.Result{Cause: messages.CauseExit}
		session.Close(result)
		if hasFailed {
			testutil.AssertEqual(t, "success of a failed rank", result.Succeeded(), false)
		} else {
			testutil.AssertEqual(t, "the responses", strings.Count(conn.String(), "\n"), strings.Count(input, "\n"))
		}
	})
}
