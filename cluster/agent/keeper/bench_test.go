//go:build linux

package keeper

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkLaunch measures the keeper's cost for each task, without a server.
func BenchmarkLaunch(b *testing.B) {
	for name, disableCgroups := range map[string]bool{"best": false, "polling": true} {
		b.Run(name, func(b *testing.B) {
			const tasks = 2000
			f := newFixture(b, Settings{RunsAsSelf: true, Limits: Limits{DisableCgroups: disableCgroups}})
			for b.Loop() {
				var commands messages.KeeperCommands
				for range tasks {
					command := f.buildShellStart("")
					command.Process.Command = []string{"/bin/true"}
					commands.Starts = append(commands.Starts, command)
				}
				f.client.Send(&commands)
				for _, command := range commands.Starts {
					f.assertResult(command.Container.ID, messages.CauseExit, 0)
				}
			}
			b.ReportMetric(float64(b.N*tasks)/b.Elapsed().Seconds(), "tasks/s")
		})
	}
}

// BenchmarkWarmLocalization measures the time from a start command to its result, one task at a time. The archive has
// as many files as Spark has jars.
func BenchmarkWarmLocalization(b *testing.B) {
	server := startArtifactServer(b)
	entries := make([]testutil.ArchiveEntry, 300)
	for index := range entries {
		entries[index].Name = fmt.Sprint(index, ".jar")
	}
	for name, uploads := range map[string][]messages.Upload{
		"none":    nil,
		"file":    {server.addUpload("file", messages.UploadFile, []byte("text"))},
		"archive": {server.addUpload("archive", messages.UploadZip, testutil.BuildZip(entries...))},
	} {
		b.Run(name, func(b *testing.B) {
			settings := server.buildSettings()
			settings.RunsAsSelf = true
			f := newFixture(b, settings)
			runTask := func() time.Duration {
				command := f.buildUploadStart("", uploads...)
				command.Process.Command = []string{"/bin/true"}
				sendTime := getCurrentTime()
				return time.Duration(f.assertResult(f.startTask(command), messages.CauseExit, 0).EndTime - sendTime)
			}
			runTask()
			var latencies []time.Duration
			for b.Loop() {
				latencies = append(latencies, runTask())
			}
			slices.Sort(latencies)
			b.ReportMetric(float64(latencies[len(latencies)/2].Microseconds()), "median-µs")
			b.ReportMetric(0, "ns/op") // The loop's time is dominated by polling for the result.
		})
	}
}
