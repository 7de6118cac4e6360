package client

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTokenIsSentOnlyToTrustedListenerUID(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("changing a socket's owner requires root")
	}
	const serverUID, otherUID = UID(4001), UID(4002)
	var requestCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		writeEmptyObject(w, r)
	}))
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	testutil.RequireNoError(t, err)
	defer conn.Close()
	if _, err := findListenerOwner(conn); errors.Is(err, errors.ErrUnsupported) {
		t.Skip("the kernel has no sock_diag for TCP")
	}
	socket, err := server.Listener.(*net.TCPListener).SyscallConn()
	testutil.RequireNoError(t, err)
	for owner, isTrusted := range map[UID]bool{serverUID: true, 0: true, otherUID: false} {
		c, err := New(Context{Servers: []string{server.URL}, Token: "token", ServerUID: new(serverUID)})
		var chownErr error
		controlErr := socket.Control(func(fd uintptr) { chownErr = syscall.Fchown(int(fd), int(owner), -1) })
		testutil.RequireNoError(t, errors.Join(err, controlErr, chownErr))
		requestCount.Store(0)
		_, err = c.Status(t.Context())
		c.Close()
		if isTrusted && err != nil {
			t.Errorf("with a listener of uid %d: %v", owner, err)
		}
		if !isTrusted && (requestCount.Load() != 0 || err == nil || !strings.Contains(err.Error(), "uid 4002 owns "+
			"the listening socket")) {
			t.Errorf("a listener of uid %d received %d requests, expected 0; the error is %v", owner, requestCount.Load(), err)
		}
	}
}
