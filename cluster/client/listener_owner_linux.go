package client

import (
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// diagSocketID is the kernel's inet_diag_sockid; see sock_diag(7). Ports and addresses are big-endian.
type diagSocketID struct {
	SourcePort, DestinationPort [2]byte
	Source, Destination         [16]byte
	Interface                   uint32
	Cookie                      [2]uint32
}

// diagRequest is a netlink header and an inet_diag_req_v2.
type diagRequest struct {
	Header                          unix.NlMsghdr
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              diagSocketID
}

// diagResponse is a netlink header and an inet_diag_msg.
type diagResponse struct {
	Header                            unix.NlMsghdr
	Family, State, Timer, Retransmits uint8
	ID                                diagSocketID
	Expires, ReadQueue, WriteQueue    uint32
	Owner                             UID
}

// findListenerOwner returns the owner of the socket that listens at conn's remote address. The error is
// errors.ErrUnsupported if the kernel, or a sandbox, does not support the lookup.
func findListenerOwner(conn net.Conn) (UID, error) {
	localAddress, remoteAddress := conn.LocalAddr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	owner, err := querySocketOwner(remoteAddress, netip.AddrPort{})
	if !errors.Is(err, unix.ENOENT) {
		return owner, err
	}
	// ENOENT means that the listener has closed, or that the kernel lacks tcp_diag and so cannot find conn either.
	if _, connErr := querySocketOwner(localAddress, remoteAddress); connErr != nil {
		return 0, errors.ErrUnsupported
	}
	return 0, err
}

// querySocketOwner looks up one TCP socket. A zero destination selects a listener.
func querySocketOwner(source, destination netip.AddrPort) (UID, error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, errors.ErrUnsupported
	}
	defer unix.Close(socket)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: math.MaxUint32}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	request.ID.Cookie = [2]uint32{math.MaxUint32, math.MaxUint32}
	if source.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET
	}
	copy(request.ID.Source[:], source.Addr().Unmap().AsSlice())
	copy(request.ID.Destination[:], destination.Addr().Unmap().AsSlice())
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], source.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], destination.Port())
	encodedRequest, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return 0, err
	}
	if _, err := unix.Write(socket, encodedRequest); err != nil {
		return 0, errors.ErrUnsupported
	}
	buffer := make([]byte, 1024)
	if _, err := unix.Read(socket, buffer); err != nil {
		return 0, err
	}
	var response diagResponse
	if _, err := binary.Decode(buffer, binary.NativeEndian, &response); err != nil {
		return 0, err
	}
	if response.Header.Type == unix.NLMSG_ERROR {
		return 0, unix.Errno(-int32(binary.NativeEndian.Uint32(buffer[unix.SizeofNlMsghdr:])))
	}
	return response.Owner, nil
}
