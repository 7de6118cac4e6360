package api

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestAllocateBlocksOnceWhenRequestIsLost(t *testing.T) {
	for lostCount, expected := range []time.Duration{5 * time.Second, 7 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			callCount := 0
			s := &Server{Options: Options{Ask: func(ctx context.Context, _ messages.Address, request messages.Message) (
				messages.Message, error,
			) {
				var responseTimer <-chan time.Time
				callCount++
				switch {
				case callCount <= lostCount:
				case request.(*messages.Allocate).ShouldWait:
					responseTimer = time.After(5 * time.Second)
				default:
					responseTimer = time.After(0)
				}
				select {
				case <-responseTimer:
					return &messages.Allocation{}, nil
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}}}
			startTime := time.Now()
			_, err := s.pollAllocation(t.Context(), 1, &messages.Allocate{ShouldWait: true})
			if err != nil || time.Since(startTime) != expected || callCount != lostCount+1 {
				t.Errorf("with %d lost: %d calls in %s, expected %s: %v", lostCount, callCount, time.Since(startTime),
					expected, err)
			}
		})
	}
}
