package application

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

func (a *App) setHold(now messages.Time, m *messages.SetHold, effects *actors.Effects) {
	if m.IsHeld == a.state.Summary.IsHeld {
		return
	}
	event := messages.Event{Kind: "hold_released", RequestingUser: m.RequestingUser}
	if m.IsHeld {
		event.Kind = "held"
	}
	a.emitEvent(now, event, effects)
	effects.Record(a, m)
}

// processBeginTime records that the begin time has passed, or requests a Wake for it.
func (a *App) processBeginTime(now messages.Time, effects *actors.Effects) {
	switch beginTime := a.state.Summary.BeginTime; {
	case beginTime == 0:
	case now < beginTime:
		effects.WakeAt(beginTime)
	default:
		effects.Record(a, &messages.BeginReached{})
	}
}

func (a *App) explainHold(now messages.Time) (reasons []messages.Reason) {
	if a.state.Summary.IsHeld {
		reasons = append(reasons, messages.Reason{Code: messages.ReasonHeld, Message: fmt.Sprintf(
			"it is held, and starts no tasks until `heddle app release %s`", a.getID())})
	}
	if beginTime := a.state.Summary.BeginTime; beginTime != 0 {
		reasons = append(reasons, messages.Reason{Code: messages.ReasonBegin, Message: fmt.Sprintf(
			"its --begin time is %s, in %s", beginTime,
			messages.FormatDuration(beginTime.Sub(now).Round(time.Second)))})
	}
	return reasons
}
