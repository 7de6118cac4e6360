package identity

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// assertOutcome expects err to contain substring, or to be nil if substring is empty.
func assertOutcome(t *testing.T, err error, substring string) {
	t.Helper()
	if substring == "" {
		testutil.RequireNoError(t, err)
		return
	}
	testutil.AssertError(t, err, substring)
}

func TestGrantIsValidOnlyInItsClusterUntilExpiry(t *testing.T) {
	id, otherIdentity, now := testutil.Must(New(nil)), testutil.Must(New(nil)), time.Now()
	grant := id.SignGrant("", now.Add(time.Hour))
	testutil.RequireNoError(t, id.CheckGrant(grant, "", now))
	testutil.AssertError(t, id.CheckGrant(grant, "", now.Add(time.Hour)), "expired")
	testutil.AssertError(t, id.CheckGrant(grant, "salt", now), "revoked")
	testutil.AssertError(t, otherIdentity.CheckGrant(grant, "", now), "not issued by this cluster")
	testutil.AssertError(t, id.CheckGrant("z"+grant, "", now), "not issued by this cluster")
	testutil.AssertError(t, id.CheckGrant("", "", now), "not issued by this cluster")
}

func TestMutualTLSAcceptsAnyAddressAndRejectsOtherCA(t *testing.T) {
	id, otherIdentity := testutil.Must(New(nil)), testutil.Must(New(nil))
	clientConfig := testutil.Must(id.Issue([]string{"head1"})).NewMutualTLSConfig()
	for serverIdentity, expected := range map[*Identity]string{id: "", otherIdentity: "unknown authority"} {
		listener := testutil.Must(tls.Listen("tcp", "127.0.0.1:0", testutil.Must(serverIdentity.Issue([]string{"head2"})).NewMutualTLSConfig()))
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_ = conn.(*tls.Conn).Handshake()
				conn.Close()
			}
		}()
		conn := testutil.Must(net.Dial("tcp", listener.Addr().String()))
		assertOutcome(t, tls.Client(conn, clientConfig).Handshake(), expected)
		conn.Close()
		listener.Close()
	}
}

func TestParseServers(t *testing.T) {
	for servers, expected := range map[string]string{
		"a:7460 b:7460 c:7460":                         "",
		"[::1]:7460 127.0.0.1:7460 127.0.0.1:7463":     "",
		"a:7460 b:7460":                                "1, 3 or 5",
		"a:7460 b:7460 A:7462":                         "overlap",
		"a:7460 b:7460 localhost:7460":                 "loopback",
		"a:7460 b:7460 0.0.0.0:7460":                   "cannot connect",
		"a:7460 b:7460 c":                              "HOST:PORT",
		"a:7460 b:7460 c/d:7460":                       "HOST:PORT",
		"a:7460 b:7460 c:65534":                        "next two",
		"127.0.0.1:7460 127.0.0.1:7470 127.0.0.1:http": "must be a number",
	} {
		_, err := ParseServers(strings.Fields(servers))
		assertOutcome(t, err, expected)
	}
}

func FuzzParseJoinToken(f *testing.F) {
	token := JoinToken{Cluster: "c", Servers: []string{"https://head1:7460"}, Pin: []byte{1, 2}, Grant: "g"}
	if actual, err := ParseJoinToken(" " + token.Encode() + "\r\n"); err != nil || !reflect.DeepEqual(actual, token) {
		f.Fatalf("ParseJoinToken returned %v, %v", actual, err)
	}
	for _, seed := range []string{token.Encode(), token.Encode()[:40], joinPrefix + "e30", "heddle-admin.root.x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		token, err := ParseJoinToken(inputText)
		if err != nil {
			return
		}
		if reparsedToken, err := ParseJoinToken(token.Encode()); len(inputText) < 1000 &&
			(err != nil || reparsedToken.Encode() != token.Encode()) {
			t.Errorf("%v was decoded as %v, with error %v", token, reparsedToken, err)
		}
	})
}

func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{"127.0.0.1:7460", "[::1]:0", ":7460", "Head1:7460", "a:b:c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		address, err := ParseAddress(inputText)
		if err != nil {
			return
		}
		if reparsedAddress, err := ParseAddress(address.String()); err != nil || reparsedAddress != address ||
			strings.ContainsAny(address.Host, "/@ \n") {
			t.Errorf("%q was parsed as %q, and reparsed as %q with error %v", inputText, address, reparsedAddress, err)
		}
	})
}

func TestFetchCAReturnsOnlyPinnedCertificate(t *testing.T) {
	credentials := testutil.Must(testutil.Must(New(nil)).Issue([]string{"127.0.0.1"}))
	otherCredentials := testutil.Must(testutil.Must(New(nil)).Issue(nil))
	server := httptest.NewUnstartedServer(nil)
	server.TLS = credentials.NewServerTLSConfig()
	server.StartTLS()
	defer server.Close()
	address := server.Listener.Addr().String()
	if ca, err := FetchCA(t.Context(), address, credentials.Pin()); err != nil || ca != credentials.CA {
		t.Errorf("FetchCA returned %q, %v", ca, err)
	}
	if _, err := FetchCA(t.Context(), address, otherCredentials.Pin()); !errors.Is(err, ErrNotPinned) {
		t.Errorf("another cluster's pin returned %v, expected ErrNotPinned", err)
	}
}

func TestCustomCertificateIsVerifiedOnLoad(t *testing.T) {
	dir, id := t.TempDir(), testutil.Must(New(nil))
	writeFile := func(name, fileContent string) string {
		path := filepath.Join(dir, name)
		testutil.RequireNoError(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(fileContent, "\n", "\r\n")), 0o600))
		return path
	}
	issuedCredentials := testutil.Must(id.Issue([]string{"head1"}))
	keyDER := testutil.Must(x509.MarshalECPrivateKey(issuedCredentials.Certificate.PrivateKey.(*ecdsa.PrivateKey)))
	key := pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})
	files := Files{
		writeFile("cert", encodeCertificatePEM(issuedCredentials.Certificate.Certificate[0])),
		writeFile("key", string(key)), writeFile("ca", id.CAKey+id.CA),
	}
	loadedCredentials, err := files.Load("head1")
	if err != nil || loadedCredentials.CA != id.CA ||
		!reflect.DeepEqual(loadedCredentials.Pin(), issuedCredentials.Pin()) {
		t.Fatalf("Load returned CA %q and error %v", loadedCredentials.CA, err)
	}
	_, err = files.Load("head2")
	testutil.AssertError(t, err, "clients of head2 would reject")
	for expected, invalidFiles := range map[string]Files{
		"unknown authority":             {files.Cert, files.Key, writeFile("other", testutil.Must(New(nil)).CA)},
		"not a PEM certificate and its": {files.Cert, writeFile("wrong", id.CAKey), files.CA},
		"contains no PEM certificate":   {files.Cert, files.Key, files.Key},
		"requires both":                 {Cert: files.Cert},
	} {
		_, err := invalidFiles.Load("head1")
		assertOutcome(t, err, expected)
	}
}
