//go:build linux

package keeper

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkImageStart compares the time from a start command to its result, with a cached image, to that of `runc run`.
// Both run /bin/true as the same account.
func BenchmarkImageStart(b *testing.B) {
	largeEntries := make([]imagetest.Entry, 20_000)
	for index := range largeEntries {
		largeEntries[index] = imagetest.File(fmt.Sprintf("data/%d/%d", index/100, index), strings.Repeat("x", 16<<10))
	}
	for name, entries := range map[string][]imagetest.Entry{"small": nil, "large": largeEntries} {
		b.Run(name, func(b *testing.B) {
			f := newImageFixture(b, Settings{})
			f.pushImage(imagetest.Spec{Layers: []imagetest.Layer{imagetest.BuildLayer(entries...)}})
			runTask := func() float64 {
				command := f.buildImageStart("")
				command.Process.Command = []string{"/bin/true"}
				sendTime := getCurrentTime()
				return time.Duration(f.assertResult(f.startTask(command), messages.CauseExit, 0).EndTime - sendTime).Seconds()
			}
			runTask()
			runBareContainer := f.prepareBareContainer()
			var taskSeconds, bareSeconds []float64
			for b.Loop() {
				taskSeconds, bareSeconds = append(taskSeconds, runTask()), append(bareSeconds, runBareContainer())
			}
			b.ReportMetric(testutil.ComputeMedian(taskSeconds)*1000, "heddle-ms")
			b.ReportMetric(testutil.ComputeMedian(bareSeconds)*1000, "runc-ms")
			b.ReportMetric(testutil.ComputeMedian(taskSeconds)/testutil.ComputeMedian(bareSeconds), "ratio")
			b.ReportMetric(0, "ns/op") // The loop's time is dominated by polling for the result.
		})
	}
}

// prepareBareContainer returns a function that runs the default rootless configuration of runc, in seconds.
func (f *imageFixture) prepareBareContainer() func() float64 {
	bundle, user := f.createSharedDirectory(), testutil.Must(findAccount(nameColumn, string(f.user)))
	runCommand := func(program string, arguments ...string) {
		cmd := exec.Command(program, arguments...)
		cmd.Dir = bundle
		if os.Getuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user.uid), Gid: uint32(user.gid)}}
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			f.Fatalf("%s: %v: %s", cmd, err, output)
		}
	}
	testutil.RequireNoError(f, os.WriteFile(bundle+"/layer.tar", imagetest.GetShellLayer().Content, 0o644))
	runCommand("sh", "-ec", `mkdir rootfs; tar -C rootfs -xf layer.tar; runc --root state spec --rootless
		sed -i 's/"terminal": true/"terminal": false/; s/"sh"/"true"/' config.json`)
	return func() float64 {
		startTime := time.Now()
		runCommand("runc", "--root", filepath.Join(bundle, "state"), "run", "bare")
		return time.Since(startTime).Seconds()
	}
}
