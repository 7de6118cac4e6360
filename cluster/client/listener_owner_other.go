//go:build !linux

package client

import (
	"errors"
	"net"
)

func findListenerOwner(net.Conn) (UID, error) { return 0, errors.ErrUnsupported }
