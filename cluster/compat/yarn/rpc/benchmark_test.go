//go:build linux

package rpc_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildLibraryArchive returns an incompressible zip file with the size and the file count of Spark's jars.
func buildLibraryArchive() []byte {
	const fileCount, totalBytes = 280, 422_000_000
	files := fstest.MapFS{}
	for i := range fileCount {
		data := make([]byte, totalBytes/fileCount)
		rand.Read(data)
		files[fmt.Sprintf("library-%d.jar", i)] = &fstest.MapFile{Data: data}
	}
	return buildZip(files)
}

// BenchmarkAllocateToProcess measures the time from an allocate request until the container's command runs. The first
// container finds the node's cache empty, and the others find it warm.
func BenchmarkAllocateToProcess(b *testing.B) {
	const warmCount = 50
	f := newFixture(b, singleQueue, useRealNodes)
	ann := f.createUser("ann")
	m := f.startMaster(ann, &schema.SubmissionContext{IsUnmanaged: new(true)})
	m.sendAllocate(&schema.AllocateRequest{Blacklist: &schema.BlacklistRequest{Additions: []string{"dev-2"}}})
	archivePath := "/" + f.yarn.ID.FormatApplicationID(m.app) + "/libraries.zip"
	for b.Loop() {
		launchContext := buildCommand(`echo \$EPOCHREALTIME`)
		launchContext.LocalResources = map[string]*schema.LocalResource{
			"libraries": f.stageFile(ann, archivePath, buildLibraryArchive(), schema.LocalResourceType_ARCHIVE),
		}
		coldLatency := m.measureStartLatency(launchContext)
		warmLatencies := make([]time.Duration, warmCount)
		for i := range warmLatencies {
			warmLatencies[i] = m.measureStartLatency(launchContext)
		}
		slices.Sort(warmLatencies)
		b.ReportMetric(coldLatency.Seconds()*1000, "cold-ms")
		b.ReportMetric(warmLatencies[warmCount/2].Seconds()*1000, "warm-median-ms")
		b.ReportMetric(warmLatencies[warmCount-1].Seconds()*1000, "warm-max-ms")
	}
}

// measureStartLatency includes a new connection to the node, as Spark opens one for each container.
func (m *testMaster) measureStartLatency(launchContext *schema.LaunchContext) time.Duration {
	requestTime := time.Now()
	container := m.requestContainers(1, buildRow(0, "*", 1))[0]
	node := m.dialNode(container)
	defer node.Close()
	testutil.AssertEqual(m.t, "the exception", startContainer(node, container, launchContext), "")
	testutil.AssertEqual(m.t, "the exit status", m.waitForCompletion(container).GetExitStatus(), 0)
	words := strings.Fields(m.readLog(container))
	startSeconds := testutil.Must(strconv.ParseFloat(words[len(words)-1], 64))
	return time.UnixMicro(int64(startSeconds * 1e6)).Sub(requestTime)
}
