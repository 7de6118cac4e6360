//go:build linux

package failures

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// writeRandomFile creates the file name in the site's directory, and returns its SHA-256.
func (s siteFixture) writeRandomFile(name string, byteCount int64) string {
	file, hash := testutil.Must(os.Create(s.getPath(name))), sha256.New()
	testutil.Must(io.CopyN(io.MultiWriter(file, hash), rand.NewChaCha8([32]byte{}), byteCount))
	testutil.RequireNoError(s.t, file.Close())
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestDownloadSurvivesFailoverAndAgentRestart(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	agent, leader := s.Agents[0], s.waitForLeader()
	const byteCount = 96 << 20
	digest := s.writeRandomFile("data", byteCount)
	job := s.buildShellJob(`sha256sum <"$HEDDLE_UPLOADS/data" >>sums`)
	job.Tasks, job.Uploads = 3, []client.Upload{{Path: s.getPath("data")}}
	id := s.submitJob(job)

	var copies []string
	listCopies := func() error {
		copies = testutil.Must(filepath.Glob(filepath.Join(agent.Dir, "keeper-uploads/*/data/data")))
		hasContent := len(copies) > 0 && testutil.Must(os.Stat(copies[0])).Size() > 0
		return checkCondition(hasContent, "the download has not begun")
	}
	s.waitUntilNoError(listCopies)
	leader.Freeze()
	agent.SignalKeepers(syscall.SIGSTOP)
	t.Logf("the download is interrupted at %d of %d bytes", testutil.Must(os.Stat(copies[0])).Size(), byteCount)
	leader.Kill()
	agent.Kill()
	agent.SignalKeepers(syscall.SIGCONT)
	testutil.RequireNoError(t, agent.Start())

	restartTime := time.Now()
	s.waitForFinalState(id, client.Succeeded)
	t.Logf("the job succeeded %s after the restart", time.Since(restartTime))
	s.assertLineCount("sums", 3)
	testutil.AssertEqual(t, "the count of correct digests", countOccurrences(s.readLines("sums"))[digest+"  -"], 3)
	testutil.RequireNoError(t, listCopies())
	testutil.AssertEqual(t, "the count of cached copies", len(copies), 1)
}

func TestDownloadRequiresCurrentNodeCredential(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	digest := s.writeRandomFile("data", 100)
	job := s.buildShellJob("true")
	job.Uploads = []client.Upload{{Path: s.getPath("data")}}
	s.waitForFinalState(s.submitJob(job), client.Succeeded)
	nodeKey := testutil.Must(datadir.Load[struct{ Key string }](filepath.Join(s.Agents[0].Dir, "node.json"))).Key
	admin, unknownDigest := s.Client.Context(), fmt.Sprintf("%064d", 0)
	requestArtifact := func(token, digest, offset string) client.Code {
		c := testutil.Must(client.New(client.Context{Servers: admin.Servers, CA: admin.CA, Token: token}))
		defer c.Close()
		response, err := c.Stream(s.newContext(), client.Request{
			Path: identity.ArtifactsPath + digest, Query: url.Values{"node": {"node-1"}, "offset": {offset}},
		})
		if err == nil {
			response.Body.Close()
		}
		return client.CodeOf(err)
	}
	testutil.AssertEqual(t, "the node's key", requestArtifact(nodeKey, digest, "100"), "")
	testutil.AssertEqual(t, "an offset past the end", requestArtifact(nodeKey, digest, "101"), client.CodeInvalid)
	testutil.AssertEqual(t, "an unknown digest", requestArtifact(nodeKey, unknownDigest, "0"), client.CodeNotFound)
	testutil.AssertEqual(t, "a user's token", requestArtifact(admin.Token, digest, "0"), client.CodeForbidden)
	s.Agents[0].Kill()
	s.runHeddle("node", "remove", "node-1")
	testutil.AssertEqual(t, "a removed node's key", requestArtifact(nodeKey, digest, "0"), client.CodeForbidden)
}
