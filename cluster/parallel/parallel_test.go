package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

func TestCallsShareRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundCount = 3
		startTime := time.Now()
		err := parallel.ForEach(make([]int, roundCount*parallel.MaxConcurrentCalls), func(int) error {
			time.Sleep(time.Second) // The clock is virtual.
			return nil
		})
		if elapsed := time.Since(startTime); err != nil || elapsed != roundCount*time.Second {
			t.Errorf("ForEach returned %v after %v, expected nil after %d seconds", err, elapsed, roundCount)
		}
	})
}

func TestErrorsAreInOrderOfItems(t *testing.T) {
	var secondCall sync.WaitGroup
	secondCall.Add(1)
	err := parallel.ForEach([]int{1, 2}, func(item int) error {
		if item == 1 {
			secondCall.Wait()
		} else {
			defer secondCall.Done()
		}
		return fmt.Errorf("item %d", item)
	})
	if expected := "item 1\nitem 2"; err.Error() != expected {
		t.Errorf("the error is %q, expected %q", err, expected)
	}
}

func TestFirstErrorCancelsRemainingCalls(t *testing.T) {
	expected := errors.New("rejected")
	var callCount atomic.Int32
	_, err := parallel.Map(t.Context(), make([]int, 1000), func(ctx context.Context, _ int) (int, error) {
		if callCount.Add(1) == 1 {
			return 0, expected
		}
		<-ctx.Done()
		return 0, ctx.Err()
	})
	if !errors.Is(err, expected) || callCount.Load() > parallel.MaxConcurrentCalls {
		t.Errorf("Map returned %v after %d calls, expected %v after one round", err, callCount.Load(), expected)
	}
}
