//go:build linux

package rest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestLocalResourcesAreLinkedIntoTheWorkingDirectory(t *testing.T) {
	t.Parallel()
	cluster := testutil.Must(local.Start(t.Context(), local.Options{Nodes: 1}))
	t.Cleanup(func() { _ = cluster.Close() })
	c := userFixture{t, cluster, cluster.Context().Servers[0], cluster.Context().Token}
	source := filepath.Join(t.TempDir(), "source.sh")
	testutil.RequireNoError(t, os.WriteFile(source, []byte("#!/bin/sh\nexit 7\n"), 0o600))
	modificationTime := testutil.Must(os.Stat(source)).ModTime().UnixMilli()
	for timestamp, expectedText := range map[int64]string{modificationTime: "exit code 7",
		modificationTime - 1000: "bin/job.sh"} {
		id := c.reserveID()
		c.expectStatus(202, "POST", basePath+"/apps", fmt.Sprintf(`{"application-id": %q, "max-app-attempts": 1,
			"am-container-spec": {"commands": {"command": "bin/job.sh"}, "local-resources": {"entry": [{"key": "bin/job.sh",
			"value": {"resource": "file://%s", "type": "FILE", "timestamp": "%d"}}]}}}`, id, source, timestamp))
		app := testutil.Must(cluster.Client.Wait(t.Context(), c.getNativeApp(id).ID))
		testutil.AssertEqual(t, "the state", app.State, client.Failed)
		testutil.AssertContains(t, app.Message, expectedText)
	}
}
