package policy

import (
	"fmt"
	"time"
)

// explainStanding gives the numbers that order s among the applications of other users, if its leaf shares by user and
// another user waits there.
func (x *explainer) explainStanding(s *appState) {
	leaf := s.getLeaf()
	if !leaf.queue.sharesByUser() {
		return
	}
	for competitor := range leaf.iteratePendingApps() {
		if competitor.userState != s.userState && competitor.hasEligibleAsk() {
			x.addReason("fair_share", "the lowest score goes first in queue %s. This job has %s. "+
				"The first job of another user, %s, has %s%s",
				leaf.queue.Path, x.formatScore(s), competitor.app.id, x.formatScore(competitor), x.formatPromotion(s))
			return
		}
	}
}

func (x *explainer) formatScore(s *appState) string {
	us, p := s.userState, s.getPartition()
	text := fmt.Sprintf("%.3f: %.3f for %s, who uses %.1f%% of the cluster now and %.1f%% on average, "+
		"and %.3f for its length", s.getScore(), us.standing, us.user, 100*getDominantRatio(us.usedResources, p.total),
		100*x.getDecayedShare(us.meter, p), s.getPenalty())
	switch {
	case s.app.priority != 0:
		return fmt.Sprintf("an administrator's priority of %d, which counts before its score of %s", s.app.priority, text)
	case s.aging.isPromoted:
		return fmt.Sprintf("been promoted after %s without a start, which counts before its score of %s",
			formatRoundedDuration(promotionAge), text)
	}
	return text
}

func (x *explainer) formatPromotion(s *appState) string {
	if s.aging.isPromoted || s.app.priority != 0 {
		return ""
	}
	return fmt.Sprintf(". This job is promoted past all scores in %s at the earliest",
		formatRoundedDuration(s.getPromotionTime().Sub(x.now).Round(time.Minute)))
}
