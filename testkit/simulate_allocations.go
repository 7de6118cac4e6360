package testkit

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// useAllocations acts as the client of an allocation without a command. The client may disconnect at any time.
func (s *simulation) useAllocations() {
	if s.drawOneIn(3) {
		b := Job(fmt.Sprint("job", len(s.jobs))).As("ann").Tasks(1 + s.IntN(2)).Grace(time.Second)
		s.trackSubmission(b.ClientAllocation(pickItem(s, 2*time.Second, 4*time.Second)), &simulatedJob{mayFail: true})
		return
	}
	s.sendToRecentJob(func(*simulatedJob) messages.Message {
		return pickItem[messages.Message](s,
			&messages.RenewAllocation{},
			&messages.CreateStep{Key: fmt.Sprint(s.IntN(3))},
			&messages.EndAllocation{RequestingUser: Admin, State: messages.Succeeded},
			&messages.EndAllocation{RequestingUser: Admin, State: messages.Failed, ExitCode: 3},
		)
	})
}
