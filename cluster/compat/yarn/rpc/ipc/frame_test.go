package ipc

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func newMethodHeader(method string) *schema.MethodHeader {
	return &schema.MethodHeader{Method: &method, Protocol: new("test"), ProtocolVersion: new(uint64(1))}
}

func newInputStream(data []byte) *stream {
	input := bufio.NewReader(bytes.NewReader(data))
	return &stream{bufferedReader: input, plaintext: input, isServer: true, maxFrameBytes: maxHandshakeFrameBytes}
}

func encodeWrapFrame(encrypter *messageCipher, payload []byte) []byte {
	message := &schema.SASLMessage{State: schema.SASLState_SASL_WRAP.Enum(), Token: encrypter.wrapMessage(payload)}
	return testutil.Must(encodeFrame(newRequestHeader(saslCallID), message))
}

func readCall(input *stream) (*Call, error) {
	header := &schema.RequestHeader{}
	body, err := input.readFrame(header)
	if err != nil {
		return nil, err
	}
	return parseCall(header, body)
}

func TestFramesMayBeSplitAcrossWrappedMessages(t *testing.T) {
	encodedCall := testutil.Must(encodeFrame(newRequestHeader(1), newMethodHeader("echo"), &schema.Priority{}))
	twoCalls := bytes.Repeat(encodedCall, 2)
	for offset := range twoCalls {
		encrypter, _ := newCipherPair(clientToServer)
		data := encodeWrapFrame(encrypter, twoCalls[:offset])
		input := newInputStream(append(data, encodeWrapFrame(encrypter, twoCalls[offset:])...))
		input.enableEncryption(deriveJavaSession(), maxHandshakeFrameBytes)
		for range 2 {
			testutil.AssertEqual(t, "method", testutil.Must(readCall(input)).Method, "echo")
		}
	}
}

// FuzzFrame reads its input as a call, as a step of the handshake, and as encrypted data.
func FuzzFrame(f *testing.F) {
	encodedCall := testutil.Must(encodeFrame(newRequestHeader(1), newMethodHeader("echo"), &schema.Priority{}))
	encrypter, _ := newCipherPair(clientToServer)
	f.Add(encodedCall)
	f.Add(encodeWrapFrame(encrypter, encodedCall))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	session := deriveJavaSession()
	f.Fuzz(func(t *testing.T, data []byte) {
		call, callErr := readCall(newInputStream(data))
		if callErr == nil && (len(call.Request) > maxHandshakeFrameBytes || !bytes.Contains(data, call.Request)) {
			t.Errorf("the request %x is not a part of the frame", call.Request)
		}
		_, saslErr := newInputStream(data).readSASL(schema.SASLState_SASL_INITIATE)
		encryptedStream := newInputStream(data)
		encryptedStream.enableEncryption(session, maxHandshakeFrameBytes)
		_, encryptedErr := readCall(encryptedStream)
		for _, err := range []error{callErr, saslErr, encryptedErr} {
			isTruncated := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
			if err != nil && !isTruncated && !errors.Is(err, errMalformed) {
				t.Errorf("the error %q would not be reported to the client", err)
			}
		}
	})
}
