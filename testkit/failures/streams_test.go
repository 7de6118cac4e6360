//go:build linux

package failures

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestAttachedStreamsResumeAfterFailoverAndAgentRestart(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1, AgentFlags: []string{"--task-output", "64K"}})
	job := s.buildShellJob("cat")
	job.AttachOutput, job.AttachStdin = true, true
	id := s.submitJob(job)
	input := make([]byte, 16<<20)
	_, err := io.ReadFull(rand.NewChaCha8([32]byte{}), input)
	testutil.RequireNoError(t, err)

	agent := s.Agents[0]
	faults := []struct {
		offset int
		inject func()
	}{
		{1 << 20, func() { s.waitForLeader().Kill() }},
		{5 << 20, func() { testutil.RequireNoError(t, agent.Restart()) }},
		// At this offset the keeper has no task, but still buffers output in memory.
		{len(input) - 3<<20, func() {
			s.waitForFinalState(id, client.Succeeded)
			testutil.RequireNoError(t, agent.Restart())
		}},
	}
	var output []byte
	result, err := s.Client.Attach(s.newContext(), id, client.AttachOptions{
		Stdin: bytes.NewReader(input),
		Output: func(entry client.LogEntry) error {
			output = append(output, entry.Data...)
			if len(faults) > 0 && len(output) >= faults[0].offset {
				faults[0].inject()
				faults = faults[1:]
			}
			return nil
		},
	})
	testutil.RequireNoError(t, err)
	if !bytes.Equal(output, input) || result.Inexact != "" || result.StdinBytes != int64(len(input)) {
		t.Errorf("received %d bytes and result %+v, expected the %d bytes of the input", len(output), result, len(input))
	}
}
