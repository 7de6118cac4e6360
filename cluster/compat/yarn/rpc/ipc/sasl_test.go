package ipc

import (
	"bytes"
	"crypto/cipher"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// A session between Java 17's SASL client and server, for the identifier "master.7.1" and the password "password".
const (
	javaNonce    = "dge030GpHEdX8uc5XyLvxpI0XDiHj/dfyMg9OCem"
	javaResponse = `charset=utf-8,username="bWFzdGVyLjcuMQ==",realm="default",nonce="` + javaNonce + `",nc=00000001,` +
		`cnonce="RWRCD1LCKM2afJta5OCLqAjn+v0c/EWK90ulKfVB",digest-uri="/default",maxbuf=65536,` +
		`response=fbb012845e5005bfcd74dfe76e23f0d8,qop=auth-conf,cipher="3des"`
	javaServerProof = "rspauth=626a240df3e14df5dea65541bf66cd09"
)

// javaWrappedMessages are the payloads "first" and "second" in that session.
var javaWrappedMessages = map[direction][]string{
	clientToServer: {
		"4e44a76db979d68b1e3733ff2198fa4c000100000000", "4fe36a1b6c30ca08e180e5bc9e679793268f719c827ef4b7000100000001",
	},
	serverToClient: {
		"709bbeda148a8a47ceca16e681cc6419000100000000", "4ee734bf74c93c6a8dab08e2249b2877e7603b9a9b05b8d4000100000001",
	},
}

func deriveJavaSession() digestSession {
	return testutil.Must(parseDigestResponse(javaResponse, javaNonce)).deriveSession([]byte("password"))
}

func newCipherPair(cipherDirection direction) (encrypter, decrypter *messageCipher) {
	session := deriveJavaSession()
	return session.newCipher(cipherDirection, cipher.NewCBCEncrypter),
		session.newCipher(cipherDirection, cipher.NewCBCDecrypter)
}

func TestSessionMatchesJava(t *testing.T) {
	response, session := testutil.Must(parseDigestResponse(javaResponse, javaNonce)), deriveJavaSession()
	testutil.AssertEqual(t, "identifier", string(response.identifier), "master.7.1")
	testutil.AssertEqual(t, "client proof", session.computeClientProof(), response.proof)
	testutil.AssertEqual(t, "server proof", string(session.formatServerProof()), javaServerProof)
	for cipherDirection, expectedMessages := range javaWrappedMessages {
		encrypter, decrypter := newCipherPair(cipherDirection)
		for i, payload := range []string{"first", "second"} {
			wrappedMessage := encrypter.wrapMessage([]byte(payload))
			testutil.AssertEqual(t, "wrapped message", hex.EncodeToString(wrappedMessage), expectedMessages[i])
			testutil.AssertEqual(t, "payload", string(testutil.Must(decrypter.unwrapMessage(wrappedMessage))), payload)
		}
	}
}

func TestInvalidDigestResponsesAreRejected(t *testing.T) {
	for _, c := range []struct{ originalText, replacement, message string }{
		{"qop=auth-conf", "qop=auth", `qop="auth", expected "auth-conf"`},
		{",qop=auth-conf", "", `qop="", expected "auth-conf"`},
		{"3des", "rc4", `cipher="rc4"`},
		{javaNonce, "earlier", `nonce="earlier"`},
		{"nc=00000001", "nc=00000002", `nc="00000002"`},
		{"maxbuf=65536", `authzid="root"`, `authzid="root"`},
		{"maxbuf=65536", "QOP=auth", "duplicate"},
		{"MQ==", "!", "not base64"},
		{"cnonce", "other", "no cnonce"},
		{`"3des"`, `"3des\"`, "no closing quote"},
		{`"3des"`, `"3des",last`, "no value"},
	} {
		_, err := parseDigestResponse(strings.Replace(javaResponse, c.originalText, c.replacement, 1), javaNonce)
		testutil.AssertError(t, err, c.message)
	}
}

func TestAlteredAndReplayedMessagesAreRejected(t *testing.T) {
	encrypter, decrypter := newCipherPair(clientToServer)
	wrappedMessage := encrypter.wrapMessage([]byte("a payload of several blocks"))
	for i := range wrappedMessage {
		alteredMessage := slices.Clone(wrappedMessage)
		alteredMessage[i] ^= 1
		for _, message := range [][]byte{alteredMessage, slices.Clone(wrappedMessage[:i])} {
			_, newDecrypter := newCipherPair(clientToServer)
			_, err := newDecrypter.unwrapMessage(message)
			testutil.AssertError(t, err, "integrity check")
		}
	}
	testutil.Must(decrypter.unwrapMessage(slices.Clone(wrappedMessage)))
	_, err := decrypter.unwrapMessage(slices.Clone(wrappedMessage))
	testutil.AssertError(t, err, "integrity check")
	_, oppositeDecrypter := newCipherPair(serverToClient)
	_, err = oppositeDecrypter.unwrapMessage(wrappedMessage)
	testutil.AssertError(t, err, "integrity check")
}

func FuzzDigestResponse(f *testing.F) {
	f.Add(javaResponse)
	f.Add(` a = "b\"c" ,, d=e `)
	f.Fuzz(func(t *testing.T, inputText string) {
		response, err := parseDigestResponse(inputText, javaNonce)
		if err != nil {
			return
		}
		response.clientNonce, response.proof = "nonce", "proof"
		reparsedResponse := testutil.Must(parseDigestResponse(string(response.formatDirectives()), javaNonce))
		testutil.AssertEqual(t, "identifier", string(reparsedResponse.identifier), string(response.identifier))
		testutil.AssertContains(t, strings.ReplaceAll(inputText, `\`, ""), digestQOP, digestCipher, javaNonce)
	})
}

// FuzzUnwrap uses its input as a wrapped message, and as a payload.
func FuzzUnwrap(f *testing.F) {
	f.Add(testutil.Must(hex.DecodeString(javaWrappedMessages[clientToServer][0])))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		encrypter, decrypter := newCipherPair(clientToServer)
		payload, err := decrypter.unwrapMessage(slices.Clone(data))
		if err == nil && !bytes.Equal(encrypter.wrapMessage(payload), data) {
			t.Errorf("%x is accepted, but is not the wrapped form of its payload %x", data, payload)
		}
		encrypter, decrypter = newCipherPair(clientToServer)
		testutil.AssertEqual(t, "payload", string(testutil.Must(decrypter.unwrapMessage(encrypter.wrapMessage(data)))),
			string(data))
	})
}
