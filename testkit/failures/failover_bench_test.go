//go:build linux

package failures

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/testkit"
)

// findLastLogEntry returns the time of the latest log line before endTime that contains every substring, and the
// server that wrote it.
func (s siteFixture) findLastLogEntry(
	endTime time.Time, substrings ...string,
) (lastTime time.Time, writer *testkit.Process) {
	for _, server := range s.Servers {
		for line := range strings.Lines(server.Log()) {
			isMissing := func(substring string) bool { return !strings.Contains(line, substring) }
			if slices.ContainsFunc(substrings, isMissing) {
				continue
			}
			timestamp, _, _ := strings.Cut(line, " ")
			entryTime, err := time.Parse(hclog.TimeFormat, timestamp)
			if err == nil && entryTime.After(lastTime) && entryTime.Before(endTime) {
				lastTime, writer = entryTime, server
			}
		}
	}
	return lastTime, writer
}

// findLastElection returns the time and the winner of NATS's last election for the journal before endTime.
func (s siteFixture) findLastElection(endTime time.Time) (time.Time, *testkit.Process) {
	s.t.Helper()
	electionTime, winner := s.findLastLogEntry(endTime, broker.StreamElectionNotice, journal.StreamName)
	if winner == nil {
		s.t.Fatalf("no server has logged %q", broker.StreamElectionNotice)
	}
	return electionTime, winner
}

func (s siteFixture) isActiveServerJournalLeader() bool {
	_, journalLeader := s.findLastElection(time.Now())
	return journalLeader == s.waitForLeader()
}

func (s siteFixture) waitForAllReplicas() {
	for _, server := range s.Servers {
		s.waitForJournalReplica(server)
	}
}

// startCommitLoad submits and cancels held jobs until b ends, so that a fault is likely to interrupt a commit.
func (s siteFixture) startCommitLoad(b *testing.B) {
	var clients sync.WaitGroup
	b.Cleanup(clients.Wait)
	for range 4 {
		clients.Go(func() {
			for ctx := b.Context(); ctx.Err() == nil; {
				if job, err := s.Client.Submit(ctx, client.Job{Command: []string{"true"}, Hold: true}); err == nil {
					_, _ = s.Client.Cancel(ctx, job.ID) // A request may fail during a failover.
				}
			}
		})
	}
}

// BenchmarkFailover measures the time from a fault of the active server until a job is accepted. In every second trial
// that server also leads the journal's stream.
func BenchmarkFailover(b *testing.B) {
	options := testkit.SiteOptions{Servers: 3, Agents: 1}
	for _, leaderFault := range leaderFaults {
		b.Run(leaderFault.name, func(b *testing.B) { startSite(b, options).reportFailovers(b, leaderFault.inject) })
	}
	b.Run("kill-under-load", func(b *testing.B) {
		s := startSite(b, options)
		s.startCommitLoad(b)
		s.reportFailovers(b, killServer)
	})
}

// reportFailovers runs the trials. worst-beyond-s is the total less NATS's election, in trials that have one.
func (s siteFixture) reportFailovers(b *testing.B, injectFault func(siteFixture, *testkit.Process)) {
	var totals []time.Duration
	var worstElection, worstBeyond, worstWithoutElection, worstCompletion time.Duration
	for b.Loop() {
		s.waitForAllReplicas()
		for len(totals)%2 == 0 && !s.isActiveServerJournalLeader() {
			s.measureFailover(stopServer)
			s.waitForAllReplicas()
		}
		times := s.measureFailover(injectFault)
		electionTime, _ := s.findLastElection(times.acceptTime)
		activationTime, _ := s.findLastLogEntry(times.acceptTime, "this server is active")
		total, election := times.acceptTime.Sub(times.faultTime), max(0, electionTime.Sub(times.faultTime))
		completion := times.completionTime.Sub(times.faultTime)
		b.Logf("NATS elected after %.2f s, server active after %.2f s, job accepted after %.2f s, ended after %.2f s",
			election.Seconds(), activationTime.Sub(times.faultTime).Seconds(), total.Seconds(), completion.Seconds())
		totals = append(totals, total)
		worstElection, worstCompletion = max(worstElection, election), max(worstCompletion, completion)
		if election > 0 {
			worstBeyond = max(worstBeyond, total-election)
		} else {
			worstWithoutElection = max(worstWithoutElection, total)
		}
	}
	slices.Sort(totals)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(totals[len(totals)/2].Seconds(), "median-s")
	b.ReportMetric(slices.Max(totals).Seconds(), "worst-s")
	b.ReportMetric(worstElection.Seconds(), "worst-election-s")
	b.ReportMetric(worstBeyond.Seconds(), "worst-beyond-s")
	b.ReportMetric(worstWithoutElection.Seconds(), "worst-without-election-s")
	b.ReportMetric(worstCompletion.Seconds(), "worst-run-s")
}
