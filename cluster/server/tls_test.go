//go:build linux

package server_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// issueCertificateFiles writes the files that an admin would pass as --tls-cert, --tls-key and --tls-ca.
func issueCertificateFiles(t *testing.T, authority *identity.Identity, host string) identity.Files {
	dir, issuedCredentials := t.TempDir(), testutil.Must(authority.Issue([]string{host}))
	files := identity.Files{
		Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem"), CA: filepath.Join(dir, "ca.pem"),
	}
	testutil.RequireNoError(t, errors.Join(
		os.WriteFile(files.Cert,
			pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuedCredentials.Certificate.Certificate[0]}),
			0o600),
		os.WriteFile(files.Key, pem.EncodeToMemory(&pem.Block{
			Type:  "PRIVATE KEY",
			Bytes: testutil.Must(x509.MarshalPKCS8PrivateKey(issuedCredentials.Certificate.PrivateKey)),
		}), 0o600),
		os.WriteFile(files.CA, []byte(authority.CA), 0o600)))
	return files
}

// dialNATS returns a connection after the NATS INFO line, which is sent before TLS begins.
func dialNATS(t *testing.T, address identity.Address) net.Conn {
	conn := testutil.Must(net.Dial("tcp", address.String()))
	t.Cleanup(func() { conn.Close() })
	testutil.RequireNoError(t, conn.SetDeadline(time.Now().Add(testutil.Timeout)))
	if infoLine := testutil.Must(bufio.NewReader(conn).ReadString('\n')); !strings.Contains(infoLine, `"tls_required":true`) {
		t.Errorf("%s does not require TLS: %s", address, infoLine)
	}
	return conn
}

func TestCustomCertificatesRequireTLSOnEveryPort(t *testing.T) {
	if testing.Short() {
		t.Skip("elections take many seconds")
	}
	t.Parallel()
	authority, untrustedAuthority := testutil.Must(identity.New(nil)), testutil.Must(identity.New(nil))
	serverOptions, context := initCluster(t, authority.CA)
	for _, options := range serverOptions {
		options.TLS = issueCertificateFiles(t, authority, testutil.Must(identity.ParseAddress(options.Listen)).Host)
		startServer(t, options)
	}
	a := newAdminClient(t, context)
	a.joinNode("n1")
	for _, url := range context.Servers {
		newAdminClient(t, client.Context{Servers: []string{url}, Token: context.Token, CA: context.CA}).runTask(smallJob)
	}

	address := testutil.Must(identity.ParseAddress(serverOptions[0].Listen))
	plaintextResponse := testutil.Must(http.Get("http://" + address.String() + "/healthz"))
	plaintextResponse.Body.Close()
	if plaintextResponse.StatusCode != http.StatusBadRequest {
		t.Errorf("plain HTTP returned %s, expected 400", plaintextResponse.Status)
	}
	dialNATS(t, address.AddPortOffset(1))

	// The route port rejects even a certificate that the admin's CA has signed.
	config := testutil.Must(authority.Issue([]string{address.Host})).NewServerTLSConfig()
	config.ServerName, config.RootCAs = address.Host, identity.NewCertPool(
		testutil.Must(identity.Load(serverOptions[0].ClusterFile)).CA,
	)
	routeConn := testutil.Must(net.Dial("tcp", address.AddPortOffset(2).String()))
	defer routeConn.Close()
	_, err := io.ReadAll(tls.Client(routeConn, config))
	testutil.AssertError(t, err, "remote error: tls")

	context.CA = untrustedAuthority.CA
	_, err = newAdminClient(t, context).Status(t.Context())
	testutil.AssertError(t, err, "is not trusted")
	token := a.createJoinToken("")
	token.Pin = testutil.Must(untrustedAuthority.Issue(nil)).Pin()
	testutil.AssertError(t, startAgent(t, agent.Options{Name: "n2", Join: token, Simulate: true}).waitForExit(t),
		"is not trusted")
}

func TestUnauthenticatedRequestIsRejectedBeforeBody(t *testing.T) {
	t.Parallel()
	s := startServer(t, server.Options{})
	testutil.Must(s.WaitForTerm(t.Context()))
	conn := testutil.Must(net.Dial("tcp", strings.TrimPrefix(s.Context().Servers[0], "http://")))
	defer conn.Close()
	testutil.RequireNoError(t, conn.SetDeadline(time.Now().Add(api.BodyTimeout/2)))
	testutil.Must(fmt.Fprint(conn, "POST /v1/apps HTTP/1.1\r\nHost: head\r\nContent-Length: 100\r\n\r\n{"))
	if status, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "401") {
		t.Errorf("the status line is %q (%v), expected 401", status, err)
	}
}

// The servers start as the manual describes: each detects its own address, and agents need only a join token.
func TestClusterRunsAcrossNetworkNamespaces(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the binary and starts many processes")
	}
	t.Parallel()
	for name, count := range map[string]int{"one server": 1, "three servers": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 5*testutil.Timeout)
			defer cancel()
			rewriteListenFlags := func(site *testkit.Site) error {
				for _, s := range site.Servers {
					index := slices.Index(s.Args, "--listen")
					if count == 1 {
						s.Args[index+1] = "0.0.0.0" + s.Address[strings.LastIndexByte(s.Address, ':'):]
					} else {
						s.Args = slices.Delete(s.Args, index, index+2)
					}
				}
				return nil
			}
			site, err := testkit.StartSite(ctx, testkit.SiteOptions{
				Servers: count, Agents: 2, Partitionable: true, Prepare: rewriteListenFlags,
			})
			if errors.Is(err, testkit.ErrNoNamespaces) {
				t.Skip(err)
			}
			testutil.RequireNoError(t, err)
			defer site.Close()

			nodes, err := site.Run(ctx, "run", "--tasks", "2", "--gang", "--max-per-node", "1", "--", "sh", "-c",
				"echo on $HEDDLE_NODE")
			if err != nil || !strings.Contains(nodes, "on node-1") || !strings.Contains(nodes, "on node-2") {
				t.Errorf("the job printed %q: %v\n%s", nodes, err, site.Logs(20))
			}
			token := testutil.Must(identity.ParseJoinToken(testutil.Must(site.Run(ctx, "node", "token"))))
			if expected := "https://" + site.Servers[0].Address; token.Servers[0] != expected || token.Pin == nil {
				t.Errorf("the join token has servers %v and pin %x; expected %s and a pin", token.Servers, token.Pin,
					expected)
			}

			untrustedContext, path := site.Client.Context(), filepath.Join(site.Dir, "wrong.json")
			untrustedContext.CA = testutil.Must(identity.New(nil)).CA
			testutil.RequireNoError(t, untrustedContext.Save(path))
			_, err = site.Run(ctx, "--context", path, "status")
			testutil.AssertError(t, err, "is not trusted")
		})
	}
}
