package ipc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

// A connection begins with a preamble: the magic, the version, a service class and an authentication protocol.
const (
	preambleMagic    = "hrpc"
	preambleBytes    = 7
	ipcVersion       = 9
	authProtocolSASL = 0xdf
)

// frameLengthBytes is the size of a frame's big-endian length prefix.
const frameLengthBytes = 4

// callID matches a response to its call. A negative id marks a frame that is not a call.
type callID int32

const (
	unknownCallID           callID = -1
	connectionContextCallID callID = -3
	pingCallID              callID = -4
	saslCallID              callID = -33
)

// errMalformed is wrapped by every error that invalid data from the peer causes.
var errMalformed = errors.New("malformed Hadoop RPC data")

// frame is the unread part of a frame: protobuf messages, each with a varint length prefix.
type frame []byte

// readFrame reads a frame of at most maxBytes. It allocates memory only as the data arrives.
func readFrame(input io.Reader, maxBytes int) (frame, error) {
	var prefix [frameLengthBytes]byte
	if _, err := io.ReadFull(input, prefix[:]); err != nil {
		return nil, err
	}
	length := int64(binary.BigEndian.Uint32(prefix[:]))
	if length > int64(maxBytes) {
		return nil, fmt.Errorf("%w: a frame of %d bytes exceeds the limit of %d bytes", errMalformed, length, maxBytes)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, input, length); err != nil {
		return nil, err
	}
	return body.Bytes(), nil
}

// consumeBytes removes the next message from the frame, and returns it undecoded.
func (f *frame) consumeBytes() ([]byte, error) {
	payload, size := protowire.ConsumeBytes(*f)
	if size < 0 {
		return nil, fmt.Errorf("%w: invalid message length: %w", errMalformed, protowire.ParseError(size))
	}
	*f = (*f)[size:]
	return payload, nil
}

// consumeMessage removes the next message from the frame, and decodes it into message.
func (f *frame) consumeMessage(message proto.Message) error {
	encodedMessage, err := f.consumeBytes()
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(encodedMessage, message); err != nil {
		return fmt.Errorf("%w: invalid %s: %w", errMalformed, message.ProtoReflect().Descriptor().Name(), err)
	}
	return nil
}

// encodeFrame returns a frame of messages, with its length prefix.
func encodeFrame(messages ...proto.Message) ([]byte, error) {
	output := make([]byte, frameLengthBytes)
	for _, message := range messages {
		encodedMessage, err := proto.Marshal(message)
		if err != nil {
			return nil, err
		}
		output = protowire.AppendBytes(output, encodedMessage)
	}
	binary.BigEndian.PutUint32(output, uint32(len(output)-frameLengthBytes))
	return output, nil
}

func newRequestHeader(id callID) *schema.RequestHeader {
	return &schema.RequestHeader{
		Kind: schema.RPCKind_RPC_PROTOBUF.Enum(), Operation: new(int32(0)), CallId: new(int32(id)), ClientId: []byte{},
	}
}

// newResponseHeader returns the header that responds to request: with exception, or with success if that is nil.
func newResponseHeader(request *schema.RequestHeader, exception *Exception) *schema.ResponseHeader {
	header := &schema.ResponseHeader{
		CallId: new(uint32(request.GetCallId())), Status: schema.ResponseStatus_STATUS_SUCCESS.Enum(),
		IpcVersion: new(uint32(ipcVersion)), ClientId: request.ClientId, RetryCount: request.RetryCount,
	}
	if exception != nil {
		exception.copyToHeader(header)
	}
	return header
}
