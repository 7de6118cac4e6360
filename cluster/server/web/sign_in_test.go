//go:build linux && !race

package web_test

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// issueLoopbackCertificate writes a certificate for 127.0.0.1, with its key and the certificate of a new CA.
func issueLoopbackCertificate(t *testing.T) identity.Files {
	authority, directory := testutil.Must(identity.New(nil)), t.TempDir()
	certificate := testutil.Must(authority.Issue([]string{"127.0.0.1"})).Certificate
	writeFile := func(name string, content []byte) string {
		path := filepath.Join(directory, name)
		testutil.RequireNoError(t, os.WriteFile(path, content, 0o600))
		return path
	}
	keyBytes := testutil.Must(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey))
	return identity.Files{
		Cert: writeFile("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})),
		Key:  writeFile("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})),
		CA:   writeFile("ca.pem", []byte(authority.CA)),
	}
}

func TestSignInOverTLSOpensTheRequestedView(t *testing.T) {
	t.Parallel()
	b := openTab(t)
	admin, baseURL := startClusterWithOptions(t, local.Options{
		Nodes: 2, Server: server.Options{TLS: issueLoopbackCertificate(t)},
	})
	testutil.AssertEqual(t, "whether the server uses TLS", strings.HasPrefix(baseURL, "https://"), true)
	b.openURL(baseURL + "/nodes?search=dev-2")
	b.waitForElement("h1", "Sign in")
	b.signIn(admin)
	b.waitForColumn("Node", "dev-2")
	b.confirmAction("tbody", "Drain")
	b.waitForColumn("State", "drained")

	b.activateElement("button", "Sign out")
	b.waitForElement("h1", "Sign in")
	b.signIn(admin)
	b.waitForElement("h1", "Overview")
}

func TestSignInAndDrainAcrossFailover(t *testing.T) {
	t.Parallel()
	b := openTab(t)
	site := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	ctx := t.Context()
	waitForCounts(t, site.Client, submitJob(t, site.Client, client.Job{}), client.Counts{Running: 1})
	unusedLink := testutil.Must(site.Client.CreateSignInLink(ctx))
	sessionLink := testutil.Must(site.Client.CreateSignInLink(ctx))
	leader := testutil.Must(site.Leader(ctx))
	standby := site.Servers[(slices.Index(site.Servers, leader)+1)%3]
	b.baseURL = "http://" + standby.Address
	b.openURL(b.baseURL + sessionLink.Path)
	b.waitForElement("h1", "Overview")
	b.openPage("/servers")
	b.waitUntil(`[...document.querySelectorAll('td .badge')].map((e) => e.textContent).sort().join() === %q`,
		"active,standby,standby")
	b.waitForColumn("Version", slices.Repeat([]string{testutil.Must(site.Client.Status(ctx)).Version}, 3)...)

	// The dialog opens before the failover, and is confirmed after it.
	b.openPage("/nodes/node-1")
	b.activateElement(".heading button", "Drain")
	b.typeText("reason", "across a failover")
	leader.Kill()
	testutil.Must(site.Leader(ctx))
	b.activateElement("dialog button.primary", "")
	b.waitForElement(".callout", "across a failover")
	b.waitForElement(".heading .badge", "draining")
	b.waitForColumn("Job", "app-1")
	b.pressKeys("gv")
	b.waitForElement("tbody tr", leader.Address+"unreachable")
	b.waitForElement(".callout", "of 3 servers are caught up")

	otherTab := openTab(t)
	otherTab.openURL(b.baseURL + unusedLink.Path)
	otherTab.waitForElement("h1", "Overview")
}

func TestSessionWorksOnAnyServerAndSurvivesFailover(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it waits for elections")
	}
	site := startSite(t, testkit.SiteOptions{Servers: 3})
	ctx, servers := t.Context(), site.Client.Context().Servers
	// A browser scopes the cookie to one host, which several servers may share.
	var cookie string
	for i, server := range servers {
		link := testutil.Must(testutil.Must(site.ClientOf(site.Servers[(i+1)%3])).CreateSignInLink(ctx))
		browser := newMockBrowser(t)
		browser.assertStatus(http.StatusOK, "GET", server+link.Path)
		cookie = "Cookie: " + browser.getCookie(server).String()
		for _, otherServer := range servers {
			newMockBrowser(t).assertStatus(http.StatusOK, "GET", otherServer+"/pages/overview", cookie)
			newMockBrowser(t).assertStatus(http.StatusUnauthorized, "GET", otherServer+link.Path)
		}
	}

	usedLink := testutil.Must(site.Client.CreateSignInLink(ctx))
	unusedLink := testutil.Must(site.Client.CreateSignInLink(ctx))
	newMockBrowser(t).assertStatus(http.StatusOK, "GET", usedLink.URL)
	leader := testutil.Must(site.Leader(ctx))
	leader.Kill()
	survivor := "http://" + testutil.Must(site.Leader(ctx)).Address
	newMockBrowser(t).assertStatus(http.StatusOK, "GET", survivor+"/jobs", cookie)
	newMockBrowser(t).assertStatus(http.StatusUnauthorized, "GET", survivor+usedLink.Path)
	newMockBrowser(t).assertStatus(http.StatusOK, "GET", survivor+unusedLink.Path)
}
