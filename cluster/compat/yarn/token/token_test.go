package token_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// Hadoop 3.4.2 encoded sampleCredentials and sampleToken as these values.
const (
	writableFileHex = "4844545300010161026964027077074e4d546f6b656e06686f73743a31010173036b6579"
	protobufFileHex = "48445453012a0a1e0a016112190a026964120270771a074e4d546f6b656e2206686f73743a3112080a01731a036b6579"
	urlToken        = "AmlkAnB3B05NVG9rZW4GaG9zdDox"
)

var (
	sampleToken = token.Token{
		Identifier: []byte("id"), Password: []byte("pw"), Kind: token.KindNode, Service: "host:1",
	}
	sampleCredentials = token.Credentials{
		Tokens: map[string]token.Token{"a": sampleToken}, Secrets: map[string][]byte{"s": []byte("key")},
	}
)

func decodeHex(hexDigits string) []byte { return testutil.Must(hex.DecodeString(hexDigits)) }

func assertSame[Value any](t *testing.T, actual, expected Value) {
	t.Helper()
	if difference := cmp.Diff(expected, actual, cmpopts.EquateEmpty()); difference != "" {
		t.Errorf("unexpected value (-expected +actual):\n%s", difference)
	}
}

func TestEncodingsMatchHadoop(t *testing.T) {
	assertSame(t, hex.EncodeToString(sampleCredentials.Encode()), writableFileHex)
	for _, file := range []string{writableFileHex, protobufFileHex, writableFileHex + "0000", protobufFileHex + "00"} {
		assertSame(t, testutil.Must(token.DecodeCredentials(decodeHex(file))), sampleCredentials)
	}
	assertSame(t, sampleToken.EncodeURL(), urlToken)
	assertSame(t, testutil.Must(token.DecodeURL(urlToken)), sampleToken)
	assertSame(t, token.FromProto(sampleToken.ToProto()), sampleToken)
}

func TestLengthPrefixesMatchHadoop(t *testing.T) {
	for length, prefix := range map[int]string{127: "7f", 128: "8f80", 255: "8fff", 256: "8e0100", 65536: "8d010000"} {
		secret := bytes.Repeat([]byte("x"), length)
		credentials := token.Credentials{Secrets: map[string][]byte{"": secret}}
		encodedCredentials := credentials.Encode()
		assertSame(t, hex.EncodeToString(bytes.TrimSuffix(encodedCredentials, secret)), "4844545300000100"+prefix)
		assertSame(t, testutil.Must(token.DecodeCredentials(encodedCredentials)), credentials)
	}
}

func TestInvalidTokenFilesAreRejected(t *testing.T) {
	for file, message := range map[string]string{
		"JKS":                          `expected "HDTS"`,
		"HDTS\x02":                     "unsupported version 2",
		"HDTS\x00\xff":                 "invalid length prefix 0xff",
		"HDTS\x00\x8c\x7f\xff\xff\xff": "length 2147483647 exceeds",
		"HDTS\x01\x02\x0a\x00":         "alias",
	} {
		_, err := token.DecodeCredentials([]byte(file))
		testutil.AssertError(t, err, "invalid token file", message)
	}
	for _, file := range [][]byte{decodeHex(writableFileHex), decodeHex(protobufFileHex)} {
		for length := 1; length < len(file); length++ {
			_, err := token.DecodeCredentials(file[:length])
			testutil.AssertError(t, err, "invalid token file")
		}
	}
}

func TestFormattingOmitsThePassword(t *testing.T) {
	testutil.AssertEqual(t, "text", fmt.Sprint(sampleToken), `token of kind "NMToken" for service "host:1"`)
}

func FuzzDecodeCredentials(f *testing.F) {
	f.Add(decodeHex(writableFileHex))
	f.Add(decodeHex(protobufFileHex))
	f.Fuzz(func(t *testing.T, data []byte) {
		if credentials, err := token.DecodeCredentials(data); err == nil {
			assertSame(t, testutil.Must(token.DecodeCredentials(credentials.Encode())), credentials)
		}
	})
}

func FuzzDecodeURL(f *testing.F) {
	f.Add(urlToken)
	f.Add(token.Token{Service: strings.Repeat("x", 200)}.EncodeURL() + "==")
	f.Fuzz(func(t *testing.T, inputText string) {
		if decodedToken, err := token.DecodeURL(inputText); err == nil {
			assertSame(t, testutil.Must(token.DecodeURL(decodedToken.EncodeURL())), decodedToken)
		}
	})
}
