//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestOnlyOwnerAndAdminsSeeRecipients(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	admin.mustRun("config", "apply", admin.writeFile("channels.yaml",
		"channels: [{name: post, smtp: {address: '127.0.0.1:1', from: heddle@example.com}}]"))
	alice, bob := admin.createUser("alice"), admin.createUser("bob")
	// The job is held, so it sends nothing.
	id := alice.mustRun("submit", "--hold", "--mail-to", "private@example.com", "--", "work")
	hasRecipient := func(user userSession) bool {
		return strings.Contains(user.mustRun("app", "show", id, "--json"), "private@example.com")
	}
	testutil.AssertEqual(t, "whether the owner, an admin and another user see the recipient",
		[3]bool{hasRecipient(alice), hasRecipient(admin), hasRecipient(bob)}, [3]bool{true, true, false})
}
