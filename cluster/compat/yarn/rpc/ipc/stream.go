package ipc

import (
	"bufio"
	"crypto/cipher"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

const (
	// maxHandshakeFrameBytes is the frame size limit before authentication.
	maxHandshakeFrameBytes = 2 << 10
	// maxWrapOverheadBytes bounds what the SASL frame around a wrapped frame adds to its size.
	maxWrapOverheadBytes = 1 << 10
	// writeTimeout bounds how long a peer that does not read can block a write.
	writeTimeout = 30 * time.Second
)

// stream reads and writes the frames of either end of a connection. One goroutine may read, and any may write.
type stream struct {
	socket         net.Conn
	bufferedReader *bufio.Reader
	isServer       bool

	// plaintext is bufferedReader during the handshake, and a decryptingReader after it.
	plaintext     io.Reader
	maxFrameBytes int

	writeMutex sync.Mutex
	// encrypter is nil during the handshake.
	encrypter *messageCipher
}

func newStream(socket net.Conn, isServer bool) *stream {
	bufferedReader := bufio.NewReader(socket)
	return &stream{
		socket: socket, bufferedReader: bufferedReader, isServer: isServer,
		plaintext: bufferedReader, maxFrameBytes: maxHandshakeFrameBytes,
	}
}

// enableEncryption wraps all further frames. It must be called before a second goroutine uses the stream.
func (s *stream) enableEncryption(session digestSession, maxFrameBytes int) {
	inbound, outbound := serverToClient, clientToServer
	if s.isServer {
		inbound, outbound = outbound, inbound
	}
	s.maxFrameBytes = maxFrameBytes
	s.encrypter = session.newCipher(outbound, cipher.NewCBCEncrypter)
	s.plaintext = &decryptingReader{stream: s, decrypter: session.newCipher(inbound, cipher.NewCBCDecrypter)}
}

// readFrame reads a frame and decodes its first message into header.
func (s *stream) readFrame(header proto.Message) (frame, error) {
	body, err := readFrame(s.plaintext, s.maxFrameBytes)
	if err != nil {
		return nil, err
	}
	err = body.consumeMessage(header)
	return body, err
}

func (s *stream) writeFrame(messages ...proto.Message) error {
	encodedFrame, err := encodeFrame(messages...)
	if err != nil {
		return err
	}
	return s.writeEncodedFrame(encodedFrame)
}

func (s *stream) writeEncodedFrame(encodedFrame []byte) (err error) {
	s.writeMutex.Lock()
	defer s.writeMutex.Unlock()
	if s.encrypter != nil {
		wrappedMessage := &schema.SASLMessage{State: schema.SASLState_SASL_WRAP.Enum(),
			Token: s.encrypter.wrapMessage(encodedFrame)}
		encodedFrame, err = encodeFrame(s.newSASLHeader(), wrappedMessage)
		if err != nil {
			return err
		}
	}
	if err := s.socket.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	if _, err := s.socket.Write(encodedFrame); err != nil {
		s.socket.Close() // No frame can follow a partial one.
		return err
	}
	return nil
}

func (s *stream) newSASLHeader() proto.Message {
	if s.isServer {
		return newResponseHeader(newRequestHeader(saslCallID), nil)
	}
	return newRequestHeader(saslCallID)
}

// writeSASL sends a step of the handshake.
func (s *stream) writeSASL(state schema.SASLState, token []byte, methods ...*schema.SASLMethod) error {
	return s.writeFrame(s.newSASLHeader(), &schema.SASLMessage{State: &state, Token: token, Methods: methods})
}

// readSASL reads an unwrapped frame, which must be a SASL message with expectedState.
func (s *stream) readSASL(expectedState schema.SASLState) (*schema.SASLMessage, error) {
	maxBytes := s.maxFrameBytes
	if expectedState == schema.SASLState_SASL_WRAP {
		maxBytes += maxWrapOverheadBytes
	}
	body, err := readFrame(s.bufferedReader, maxBytes)
	if err != nil {
		return nil, err
	}
	id, err := s.consumePeerHeader(&body)
	if err != nil {
		return nil, err
	}
	if id != saslCallID {
		return nil, fmt.Errorf("%w: unencrypted frame with call id %d, expected %d", errMalformed, id, saslCallID)
	}
	message := &schema.SASLMessage{}
	if err := body.consumeMessage(message); err != nil {
		return nil, err
	}
	if message.GetState() != expectedState {
		return nil, fmt.Errorf("%w: SASL state %s, expected %s", errMalformed, message.GetState(), expectedState)
	}
	return message, nil
}

// consumePeerHeader returns the call id in the peer's header, or the exception that a server has sent.
func (s *stream) consumePeerHeader(body *frame) (callID, error) {
	if s.isServer {
		header := &schema.RequestHeader{}
		err := body.consumeMessage(header)
		return callID(header.GetCallId()), err
	}
	header := &schema.ResponseHeader{}
	if err := body.consumeMessage(header); err != nil {
		return 0, err
	}
	return callID(header.GetCallId()), getResponseError(header)
}

// decryptingReader concatenates the payloads of wrapped messages, whose boundaries need not be those of frames.
type decryptingReader struct {
	stream      *stream
	decrypter   *messageCipher
	unreadBytes []byte
}

func (r *decryptingReader) Read(output []byte) (int, error) {
	for len(r.unreadBytes) == 0 {
		r.unreadBytes = nil // Release the previous payload while the connection is idle.
		message, err := r.stream.readSASL(schema.SASLState_SASL_WRAP)
		if err != nil {
			return 0, err
		}
		r.unreadBytes, err = r.decrypter.unwrapMessage(message.Token)
		if err != nil {
			return 0, err
		}
	}
	count := copy(output, r.unreadBytes)
	r.unreadBytes = r.unreadBytes[count:]
	return count, nil
}
