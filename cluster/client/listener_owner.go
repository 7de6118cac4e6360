package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

// UID is a Unix account's numeric id.
type UID uint32

// dialServer opens a TCP connection. For plain HTTP, which does not authenticate the server, it also verifies the
// listener's UID: while the server is down, any account can bind the port and read the token.
func (c Context) dialServer(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: 5 * time.Second}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil || c.ServerUID == nil || !c.isPlainHTTP(address) {
		return conn, err
	}
	owner, err := findListenerOwner(conn)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return conn, nil
	case err != nil:
		err = &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("cannot determine the uid of the listening socket: %w", err)}
	// The caller owns the port of an SSH tunnel, and root the port of a container runtime. Both accounts can already
	// read the token.
	case owner == *c.ServerUID || owner == 0 || owner == UID(os.Geteuid()):
		return conn, nil
	default:
		err = untrustedServerError{fmt.Errorf("http://%s is not trusted: uid %d owns the listening socket, "+
			"and the context's server_uid is %d; "+
			"the token was not sent. If the server now runs as uid %[2]d, correct server_uid", address, owner, *c.ServerUID)}
	}
	conn.Close()
	return nil, err
}

func (c Context) isPlainHTTP(address string) bool {
	return slices.ContainsFunc(c.Servers, func(server string) bool { return strings.HasPrefix(server, "http://"+address) })
}
