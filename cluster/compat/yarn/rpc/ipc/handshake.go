package ipc

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"fmt"
	"io"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

// newTokenMethod returns the only authentication method, with challenge.
func newTokenMethod(challenge []byte) *schema.SASLMethod {
	return &schema.SASLMethod{
		Method: new("TOKEN"), Mechanism: new(digestMechanism), Protocol: new(""), ServerId: new(digestRealm),
		Challenge: challenge,
	}
}

// readPreamble checks that the client uses this version of the protocol, and SASL.
func (c *connection) readPreamble() error {
	var preamble [preambleBytes]byte
	if _, err := io.ReadFull(c.stream.bufferedReader, preamble[:]); err != nil {
		return err
	}
	magic, version, authProtocol := string(preamble[:len(preambleMagic)]), preamble[4], preamble[6]
	switch {
	case magic != preambleMagic:
		return fmt.Errorf("%w: the connection begins with %q, expected %q; this port serves only Hadoop RPC",
			errMalformed, magic, preambleMagic)
	case version != ipcVersion:
		return NewException(ClassVersionMismatch, "unsupported IPC version %d, expected %d", version, ipcVersion)
	case authProtocol != authProtocolSASL:
		return NewException(ClassAccessControl, "the client has no token, and Heddle requires one; run "+
			"`heddle yarn-env`, and check that HADOOP_TOKEN_FILE_LOCATION names the token file that it writes")
	}
	return nil
}

// runHandshake authenticates the client, sets c.backend and c.credential, and enables encryption.
func (c *connection) runHandshake(ctx context.Context) (err error) {
	if err := c.readPreamble(); err != nil {
		return err
	}
	if _, err := c.stream.readSASL(schema.SASLState_SASL_NEGOTIATE); err != nil {
		return err
	}
	c.backend, err = c.server.GetBackend()
	if err != nil {
		return convertToException(err)
	}
	session, err := c.challengeClient()
	if err != nil {
		return err
	}
	if err := c.backend.Authenticate(ctx, c.credential); err != nil {
		return convertToException(err)
	}
	if err := c.server.limiter.markAuthenticated(c.slot, string(c.credential.Identifier)); err != nil {
		return err
	}
	if err := c.stream.writeSASL(schema.SASLState_SASL_SUCCESS, session.formatServerProof()); err != nil {
		return err
	}
	c.stream.enableEncryption(session, c.server.Limits.MaxFrameBytes)
	return nil
}

// challengeClient verifies that the client knows the password of its identifier, and sets c.credential.
func (c *connection) challengeClient() (digestSession, error) {
	nonce := rand.Text()
	err := c.stream.writeSASL(schema.SASLState_SASL_NEGOTIATE, nil, newTokenMethod(formatChallenge(nonce)))
	if err != nil {
		return digestSession{}, err
	}
	message, err := c.stream.readSASL(schema.SASLState_SASL_INITIATE)
	if err != nil {
		return digestSession{}, err
	}
	response, err := parseDigestResponse(string(message.Token), nonce)
	if err != nil {
		return digestSession{}, err
	}
	password, err := c.backend.GetPassword(response.identifier)
	if err != nil {
		return digestSession{}, convertToException(err)
	}
	session := response.deriveSession(password)
	if !hmac.Equal([]byte(response.proof), []byte(session.computeClientProof())) {
		return digestSession{}, NewException(ClassInvalidToken, "the token's password is wrong: the token was "+
			"revoked or altered, or is from another cluster; run `heddle yarn-env` for a new one")
	}
	c.credential = Credential{Identifier: response.identifier, Password: password}
	return session, nil
}
