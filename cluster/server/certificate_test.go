//go:build linux

package server_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// reissueCertificate replaces files.Cert with a certificate for the same key that expires after lifetime.
func reissueCertificate(t *testing.T, authority *identity.Identity, files identity.Files, lifetime time.Duration) (expiry time.Time) {
	signer := testutil.Must(tls.X509KeyPair([]byte(authority.CA), []byte(authority.CAKey)))
	leaf := testutil.Must(tls.LoadX509KeyPair(files.Cert, files.Key)).Leaf
	leaf.NotAfter = time.Now().Add(lifetime).Truncate(time.Second)
	der := testutil.Must(x509.CreateCertificate(rand.Reader, leaf, signer.Leaf, leaf.PublicKey, signer.PrivateKey))
	testutil.RequireNoError(t,
		os.WriteFile(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return leaf.NotAfter
}

var expiryMetricPattern = regexp.MustCompile(`\nheddle_certificate_expiry_timestamp_seconds (\S+)`)

// scrapeExpiry returns the certificate expiry in the metrics of the server at address, over a new connection.
func scrapeExpiry(t *testing.T, context client.Context, address string) time.Time {
	context.Servers = []string{"https://" + address}
	response := testutil.Must(newAdminClient(t, context).Stream(t.Context(), client.Request{Path: "/metrics"}))
	defer response.Body.Close()
	match := expiryMetricPattern.FindSubmatch(testutil.Must(io.ReadAll(response.Body)))
	if match == nil {
		t.Fatalf("%s has no metric of its certificate's expiry", address)
	}
	return time.Unix(int64(testutil.Must(strconv.ParseFloat(string(match[1]), 64))), 0)
}

func TestRenewedCertificateIsServedWithoutRestart(t *testing.T) {
	t.Parallel()
	authority, address := testutil.Must(identity.New(nil)), testutil.Must(identity.ParseAddress(getFreeAddress()))
	files := issueCertificateFiles(t, authority, address.Host)
	firstExpiry := reissueCertificate(t, authority, files, 24*time.Hour)
	log, logOutput := newLog(t, "server", hclog.Info)
	s := startServer(t, server.Options{Listen: address.String(), TLS: files, Log: log})
	testutil.Must(s.WaitForTerm(t.Context()))
	testutil.WaitUntil(t, "it warns of the expiry", func() bool {
		return strings.Contains(logOutput.String(), "expires soon")
	})

	renewedFiles := issueCertificateFiles(t, authority, address.Host)
	renewedExpiry := reissueCertificate(t, authority, renewedFiles, 90*24*time.Hour)
	testutil.RequireNoError(t, os.Rename(renewedFiles.Cert, files.Cert))
	testutil.WaitUntil(t, "it reports that the key does not match", func() bool {
		return strings.Contains(logOutput.String(), "cannot reload")
	})
	if actual := scrapeExpiry(t, s.Context(), address.String()); !actual.Equal(firstExpiry) {
		t.Errorf("with a new certificate and the old key, the expiry is %s, expected %s", actual, firstExpiry)
	}

	testutil.RequireNoError(t, os.Rename(renewedFiles.Key, files.Key))
	testutil.WaitUntil(t, "the metric has the new expiry", func() bool {
		return scrapeExpiry(t, s.Context(), address.String()).Equal(renewedExpiry)
	})
	config := &tls.Config{RootCAs: identity.NewCertPool(authority.CA), ServerName: address.Host}
	httpConn := testutil.Must(tls.Dial("tcp", address.String(), config))
	defer httpConn.Close()
	for port, conn := range map[string]*tls.Conn{"HTTP": httpConn, "NATS": tls.Client(dialNATS(t, address.AddPortOffset(1)), config)} {
		testutil.RequireNoError(t, conn.Handshake())
		if actual := conn.ConnectionState().PeerCertificates[0].NotAfter; !actual.Equal(renewedExpiry) {
			t.Errorf("the certificate on the %s port expires at %s, expected %s", port, actual, renewedExpiry)
		}
	}
}

func TestLeaderResignsWhenCertificateExpires(t *testing.T) {
	if testing.Short() {
		t.Skip("elections take many seconds")
	}
	t.Parallel()
	authority := testutil.Must(identity.New(nil))
	serverOptions, context := initCluster(t, authority.CA)
	files, logs := map[string]identity.Files{}, map[string]*logBuffer{}
	for index, options := range serverOptions {
		options.TLS = issueCertificateFiles(t, authority, testutil.Must(identity.ParseAddress(options.Listen)).Host)
		reissueCertificate(t, authority, options.TLS, time.Duration(index+1)*100*24*time.Hour)
		options.Log, logs[options.Listen] = newLog(t, options.Listen, hclog.Info)
		files[options.Listen] = options.TLS
		startServer(t, options)
	}
	expiringLeader := testutil.Must(newAdminClient(t, context).Status(t.Context())).Leader
	for address, serverFiles := range files {
		expected := testutil.Must(tls.LoadX509KeyPair(serverFiles.Cert, serverFiles.Key)).Leaf.NotAfter
		if actual := scrapeExpiry(t, context, address); !actual.Equal(expected) {
			t.Errorf("%s reports the expiry %s, expected its own, %s", address, actual, expected)
		}
	}

	var expiry time.Time
	testutil.WaitUntil(t, "it has loaded a certificate that is about to expire", func() bool {
		if time.Now().After(expiry) {
			expiry = reissueCertificate(t, authority, files[expiringLeader], 3*time.Second)
		}
		return strings.Contains(logs[expiringLeader].String(), "reloaded the TLS certificate")
	})
	context.Servers = append([]string{"https://" + expiringLeader}, context.Servers...)
	testutil.WaitUntil(t, "another server is active", func() bool {
		return time.Now().After(expiry) &&
			testutil.Must(newAdminClient(t, context).Status(t.Context())).Leader != expiringLeader
	})
	a := newAdminClient(t, context)
	a.joinNode("n1")
	a.runTask(smallJob)
}
