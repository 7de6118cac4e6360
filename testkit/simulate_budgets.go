package testkit

import (
	"regexp"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

var budgetSetting = regexp.MustCompile(`, (user_)?budget: \{[^}]*\}`)

// removeBudgets lets the jobs that a generated budget blocks finish. In some runs it first waits long enough for the
// auditor to detect a grant under a spent budget.
func (s *simulation) removeBudgets() {
	source := Query[*messages.Config](s.Cluster, messages.Queues, &messages.GetConfig{}).Source
	if !budgetSetting.MatchString(source) {
		return
	}
	if len(s.auditor.ledger.spentBudgets) > 0 && s.drawOneIn(8) {
		s.Advance(maxProposalLatency + time.Second)
		s.Panic(messages.PlannerAt(0))
		s.checkWaitReasons(false)
	}
	s.requireNoError(s.Apply(budgetSetting.ReplaceAllString(source, "")))
}
