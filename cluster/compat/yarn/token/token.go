// Package token encodes and decodes Hadoop's tokens: in a token file, in a URL and as a protobuf message.
package token

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

// Kind selects the protocol for which a Hadoop client presents a token.
type Kind string

// The kinds of token that Heddle issues.
const (
	KindClient    Kind = "RM_DELEGATION_TOKEN"
	KindMaster    Kind = "YARN_AM_RM_TOKEN"
	KindNode      Kind = "NMToken"
	KindContainer Kind = "ContainerToken"
	KindWebHDFS   Kind = "WEBHDFS delegation"
	KindSWebHDFS  Kind = "SWEBHDFS delegation"
)

// Token is a Hadoop credential. Kind and Service only select the token that a client presents; a server authenticates
// Identifier and Password.
type Token struct {
	Identifier []byte
	Password   []byte
	Kind       Kind
	// Service is the server's address as IP:port, or several joined by commas.
	Service string
}

// String describes the token without its password.
func (t Token) String() string {
	return fmt.Sprintf("token of kind %q for service %q", t.Kind, t.Service)
}

// ToProto returns the token as a protobuf message, with every required field set.
func (t Token) ToProto() *schema.Token {
	return &schema.Token{
		Identifier: append([]byte{}, t.Identifier...),
		Password:   append([]byte{}, t.Password...),
		Kind:       new(string(t.Kind)),
		Service:    new(t.Service),
	}
}

// FromProto is the inverse of ToProto. A nil message yields the zero Token.
func FromProto(message *schema.Token) Token {
	return Token{
		Identifier: message.GetIdentifier(),
		Password:   message.GetPassword(),
		Kind:       Kind(message.GetKind()),
		Service:    message.GetService(),
	}
}

// EncodeURL returns the value of WebHDFS's delegation parameter. It contains the password.
func (t Token) EncodeURL() string {
	return base64.RawURLEncoding.EncodeToString(appendToken(nil, t))
}

// DecodeURL parses the value of WebHDFS's delegation parameter, with or without base64 padding.
func DecodeURL(encodedToken string) (Token, error) {
	data, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(encodedToken, "="))
	if err != nil {
		return Token{}, fmt.Errorf("invalid delegation token: %w", err)
	}
	input := decoder{remainingBytes: data}
	decodedToken := input.readToken()
	if input.err != nil {
		return Token{}, fmt.Errorf("invalid delegation token: %w", input.err)
	}
	return decodedToken, nil
}
