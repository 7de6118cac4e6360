package server_test

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkListLiveJobs lists 100,000 pending jobs of a server process.
func BenchmarkListLiveJobs(b *testing.B) {
	const jobCount = 100_000
	site := testutil.Must(testkit.StartSite(b.Context(), testkit.SiteOptions{}))
	defer site.Close()
	var submissions errgroup.Group
	submissions.SetLimit(256)
	for range jobCount {
		submissions.Go(func() error {
			_, err := site.Client.Submit(b.Context(), client.Job{Command: []string{"true"}, Hold: true})
			return err
		})
	}
	testutil.RequireNoError(b, submissions.Wait())
	for b.Loop() {
		listedCount := 0
		for _, err := range site.Client.StreamApps(b.Context(), client.AppQuery{}) {
			testutil.RequireNoError(b, err)
			listedCount++
		}
		testutil.AssertEqual(b, "the number of listed jobs", listedCount, jobCount)
	}
}
