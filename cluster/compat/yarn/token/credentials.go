package token

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

const (
	fileMagic       = "HDTS"
	versionWritable = 0
	versionProtobuf = 1
)

// Credentials is the content of a token file, or of a launch context's tokens. Both maps are keyed by alias.
type Credentials struct {
	Tokens  map[string]Token
	Secrets map[string][]byte
}

// Encode returns a token file of version 0, which every Hadoop release reads. Entries are sorted by alias.
func (c Credentials) Encode() []byte {
	output := append([]byte(fileMagic), versionWritable)
	output = appendLength(output, len(c.Tokens))
	for _, alias := range slices.Sorted(maps.Keys(c.Tokens)) {
		output = appendField(output, alias)
		output = appendToken(output, c.Tokens[alias])
	}
	output = appendLength(output, len(c.Secrets))
	for _, alias := range slices.Sorted(maps.Keys(c.Secrets)) {
		output = appendField(output, alias)
		output = appendField(output, c.Secrets[alias])
	}
	return output
}

// DecodeCredentials parses a token file of version 0 or 1. Empty data has no entries, and bytes after the last entry
// are ignored, since Spark sends its whole buffer. The maps of the result are never nil.
func DecodeCredentials(data []byte) (Credentials, error) {
	credentials := Credentials{Tokens: map[string]Token{}, Secrets: map[string][]byte{}}
	if len(data) == 0 {
		return credentials, nil
	}
	body, hasMagic := bytes.CutPrefix(data, []byte(fileMagic))
	if !hasMagic || len(body) == 0 {
		return Credentials{}, fmt.Errorf("invalid token file: expected %q and a version at offset 0", fileMagic)
	}
	var err error
	switch version := body[0]; version {
	case versionWritable:
		err = credentials.decodeWritable(body[1:])
	case versionProtobuf:
		err = credentials.decodeProtobuf(body[1:])
	default:
		err = fmt.Errorf("unsupported version %d, expected 0 or 1", version)
	}
	if err != nil {
		return Credentials{}, fmt.Errorf("invalid token file: %w", err)
	}
	return credentials, nil
}

func (c Credentials) decodeWritable(body []byte) error {
	input := decoder{remainingBytes: body}
	for range input.readLength() {
		alias := string(input.readField())
		c.Tokens[alias] = input.readToken()
	}
	for range input.readLength() {
		alias := string(input.readField())
		c.Secrets[alias] = input.readField()
	}
	return input.err
}

func (c Credentials) decodeProtobuf(body []byte) error {
	encodedMessage, size := protowire.ConsumeBytes(body)
	if size < 0 {
		return protowire.ParseError(size)
	}
	var message schema.Credentials
	if err := proto.Unmarshal(encodedMessage, &message); err != nil {
		return err
	}
	for _, entry := range message.Tokens {
		c.Tokens[entry.GetAlias()] = FromProto(entry.Token)
	}
	for _, entry := range message.Secrets {
		c.Secrets[entry.GetAlias()] = entry.Secret
	}
	return nil
}
