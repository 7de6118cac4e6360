//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestReservationCommands(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	s.mustRun("run", "--", "true")
	nodeName := runAndDecodeJSON[[]client.Node](s, "node", "list")[0].Name
	create := func(flags ...string) []string {
		return append([]string{"reservation", "create", "kernel", "--start", "now", "--duration", "1h"}, flags...)
	}
	expectOutput := func(expectedText string, args ...string) {
		t.Helper()
		if output := s.mustRun(args...); !strings.Contains(output, expectedText) {
			t.Errorf("heddle %q printed %q; expected %q", args, output, expectedText)
		}
	}
	s.expectExit(1, "exactly one of --node", create("--maintenance")...)
	s.expectExit(1, "exactly one of --maintenance", create("--all-nodes")...)
	s.expectExit(1, `unknown node "typo"`, create("--node", "typo", "--maintenance")...)
	s.expectExit(1, "has no nodes", create("--partition", "typo", "--maintenance")...)
	s.expectExit(1, "must end within", create("--all-nodes", "--maintenance", "--start", "9999-01-01")...)
	s.expectExit(1, "unknown reservation", "submit", "--reservation", "kernel", "--", "true")
	s.mustRun(create("--partition", "default", "--maintenance", "--reason", "new kernel")...)
	s.expectExit(1, "already exists", create("--node", nodeName, "--for", "@ops")...)
	expectOutput("partition default", "reservation", "list")
	expectOutput("new kernel", "node", "list")
	expectOutput("reservation kernel (maintenance: new kernel)", "submit", "--dry-run", "--", "true")
	testutil.AssertEqual(t, "the output", s.mustRun("run", "--reservation", "kernel", "--", "echo", "in"), "in")
	s.mustRun("reservation", "delete", "kernel")
	expectOutput("reservation_deleted", "events")

	s.mustRun("node", "drain", nodeName, "--deadline", "1h", "--reason", "faulty disk")
	node := runAndDecodeJSON[client.Node](s, "node", "show", nodeName)
	testutil.AssertEqual(t, "the drain's reason", node.DrainReason, "faulty disk")
	testutil.AssertEqual(t, "whether the drain has no deadline", node.DrainDeadline.IsZero(), false)
}
