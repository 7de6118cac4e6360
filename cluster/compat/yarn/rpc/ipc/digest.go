package ipc

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
)

// The only parameters of DIGEST-MD5 (RFC 2831) that are offered. A client that is offered a weaker quality of
// protection selects it.
const (
	digestMechanism = "DIGEST-MD5"
	digestRealm     = "default"
	digestURI       = "/" + digestRealm
	digestQOP       = "auth-conf"
	digestCipher    = "3des"
	firstNonceCount = "00000001"
)

// digestResponse is a client's response to a challenge.
type digestResponse struct {
	identifier         []byte
	nonce, clientNonce string
	// proof is the hexadecimal digest that shows knowledge of the password.
	proof string
}

func formatChallenge(nonce string) []byte {
	return fmt.Appendf(nil, `realm=%q,nonce=%q,qop=%q,charset=utf-8,cipher=%q,algorithm=md5-sess`,
		digestRealm, nonce, digestQOP, digestCipher)
}

func (r *digestResponse) formatDirectives() []byte {
	return fmt.Appendf(nil,
		`charset=utf-8,username=%q,realm=%q,nonce=%q,nc=%s,cnonce=%q,digest-uri=%q,response=%s,qop=%s,cipher=%q`,
		base64.StdEncoding.EncodeToString(r.identifier), digestRealm, r.nonce, firstNonceCount, r.clientNonce,
		digestURI, r.proof, digestQOP, digestCipher)
}

// parseDigestResponse parses a response to the challenge with nonce. It does not verify the proof.
func parseDigestResponse(directiveText, nonce string) (*digestResponse, error) {
	directives, err := parseDirectives(directiveText)
	if err != nil {
		return nil, err
	}
	for _, requiredDirective := range []struct{ name, value string }{
		{"qop", digestQOP}, {"cipher", digestCipher}, {"realm", digestRealm}, {"digest-uri", digestURI},
		{"nonce", nonce}, {"nc", firstNonceCount}, {"authzid", ""},
	} {
		if actual := directives[requiredDirective.name]; actual != requiredDirective.value {
			return nil, fmt.Errorf("%w: the SASL response has %s=%.100q, expected %q",
				errMalformed, requiredDirective.name, actual, requiredDirective.value)
		}
	}
	identifier, err := base64.StdEncoding.DecodeString(directives["username"])
	if err != nil {
		return nil, fmt.Errorf("%w: the SASL response's username is not base64: %w", errMalformed, err)
	}
	if directives["cnonce"] == "" {
		return nil, fmt.Errorf("%w: the SASL response has no cnonce", errMalformed)
	}
	return &digestResponse{
		identifier: identifier, nonce: nonce, clientNonce: directives["cnonce"], proof: directives["response"],
	}, nil
}

// parseDirectives parses comma-separated pairs of the form name=value or name="value". Names are lower-cased.
func parseDirectives(directiveText string) (map[string]string, error) {
	const whitespace = " \t\r\n"
	directives := map[string]string{}
	for {
		directiveText = strings.TrimLeft(directiveText, whitespace+",")
		if directiveText == "" {
			return directives, nil
		}
		name, remainder, hasValue := strings.Cut(directiveText, "=")
		if !hasValue {
			return nil, fmt.Errorf("%w: SASL directive %.40q has no value", errMalformed, name)
		}
		name = strings.ToLower(strings.TrimRight(name, whitespace))
		if _, isDuplicate := directives[name]; isDuplicate {
			return nil, fmt.Errorf("%w: duplicate SASL directive %.40q", errMalformed, name)
		}
		remainder, isQuoted := strings.CutPrefix(strings.TrimLeft(remainder, whitespace), `"`)
		if !isQuoted {
			value, nextDirectives, _ := strings.Cut(remainder, ",")
			directives[name], directiveText = strings.TrimRight(value, whitespace), nextDirectives
			continue
		}
		value, nextDirectives, isClosed := cutQuotedValue(remainder)
		if !isClosed {
			return nil, fmt.Errorf("%w: SASL directive %.40q has no closing quote", errMalformed, name)
		}
		directives[name], directiveText = value, nextDirectives
	}
}

// cutQuotedValue splits directiveText at its first unescaped quote, and removes the backslash escapes from the first
// part.
func cutQuotedValue(directiveText string) (value, remainder string, isClosed bool) {
	var unescapedValue strings.Builder
	for i := 0; i < len(directiveText); i++ {
		if directiveText[i] == '"' {
			return unescapedValue.String(), directiveText[i+1:], true
		}
		if directiveText[i] == '\\' && i+1 < len(directiveText) {
			i++
		}
		unescapedValue.WriteByte(directiveText[i])
	}
	return "", "", false
}

// digestSession is the secret that both ends derive from the password and the nonces.
type digestSession struct {
	// secret is H(A1) in the RFC.
	secret             []byte
	nonce, clientNonce string
}

// deriveSession uses the identifier and the password in base64, as Hadoop does.
func (r *digestResponse) deriveSession(password []byte) digestSession {
	encode := base64.StdEncoding.EncodeToString
	passwordHash := hashFields(encode(r.identifier), digestRealm, encode(password))
	return digestSession{hashFields(string(passwordHash), r.nonce, r.clientNonce), r.nonce, r.clientNonce}
}

func (s digestSession) computeClientProof() string { return s.computeProof("AUTHENTICATE") }

// formatServerProof returns the token of the server's success message.
func (s digestSession) formatServerProof() []byte { return []byte("rspauth=" + s.computeProof("")) }

func (s digestSession) computeProof(method string) string {
	requestHash := hashFields(method, digestURI, strings.Repeat("0", 2*md5.Size))
	return hex.EncodeToString(hashFields(
		hex.EncodeToString(s.secret), s.nonce, firstNonceCount, s.clientNonce, digestQOP,
		hex.EncodeToString(requestHash),
	))
}

// hashFields returns the MD5 of fields, joined by colons.
func hashFields(fields ...string) []byte {
	sum := md5.Sum([]byte(strings.Join(fields, ":")))
	return sum[:]
}
