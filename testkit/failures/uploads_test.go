//go:build linux

package failures

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildChecksumJob returns a job that uploads a new file of random content, and succeeds if the task reads that
// content.
func (s siteFixture) buildChecksumJob(name string, byteCount int) client.Job {
	content := make([]byte, byteCount)
	rand.Read(content)
	testutil.RequireNoError(s.t, os.WriteFile(s.getPath(name), content, 0o600))
	job := s.buildShellJob(fmt.Sprintf(`echo "%x  $HEDDLE_UPLOADS/%s" | sha256sum -c`, sha256.Sum256(content), name))
	job.Uploads = []client.Upload{{Path: s.getPath(name)}}
	return job
}

func TestUploadsSurviveSIGKILLOfTheActiveServer(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3})
	finishedID := s.submitJob(s.buildChecksumJob("finished", 3<<20))

	leader := s.waitForLeader()
	killLeader := sync.OnceFunc(leader.Kill)
	s.Client.OnUploadProgress = func(progress client.UploadProgress) {
		if progress.SentBytes > progress.TotalBytes/2 {
			killLeader()
		}
	}
	interruptedID := s.submitJob(s.buildChecksumJob("interrupted", 32<<20))
	testutil.AssertEqual(t, "whether the previous leader runs", leader.Running(), false)

	testutil.Must(s.AddAgent(s.newContext(), "node-1"))
	s.waitForFinalState(finishedID, client.Succeeded)
	s.waitForFinalState(interruptedID, client.Succeeded)
}

func TestUploadsMoveFromOneServerToThree(t *testing.T) {
	markParallelUnlessShort(t)
	oldSite := startSite(t, testkit.SiteOptions{})
	id := oldSite.submitJob(oldSite.buildChecksumJob("input", 3<<20))
	testutil.AssertContains(t, oldSite.runHeddle("backup", "state.backup"), ", 1 upload")
	testutil.RequireNoError(t, oldSite.Servers[0].Stop(oldSite.newContext()))

	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1, Prepare: func(s *testkit.Site) error {
		for _, server := range s.Servers {
			_, err := s.Run(t.Context(), "restore", oldSite.getPath("state.backup"), "--data-dir", server.Dir,
				"--keep-tokens", "--resume")
			if err != nil {
				return err
			}
		}
		return nil
	}})
	s.waitForFinalState(id, client.Succeeded)
}
