//go:build linux

package attach

import (
	"context"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/messages"
)

// WriteToAll writes request to each of inputs, and returns the status of the slowest input that is still open.
func WriteToAll(ctx context.Context, inputs []*Input, request *messages.WriteStdin) (*messages.StdinStatus, error) {
	statuses := make([]*messages.StdinStatus, len(inputs))
	var writers errgroup.Group
	for index, input := range inputs {
		writers.Go(func() (err error) {
			statuses[index], err = input.Write(ctx, request)
			return err
		})
	}
	if err := writers.Wait(); err != nil {
		return nil, err
	}
	slowestStatus := &messages.StdinStatus{NextOffset: math.MaxInt64, ConsumedBytes: math.MaxInt64, IsClosed: true}
	for _, status := range statuses {
		if !status.IsClosed {
			slowestStatus.NextOffset = min(slowestStatus.NextOffset, status.NextOffset)
			slowestStatus.ConsumedBytes = min(slowestStatus.ConsumedBytes, status.ConsumedBytes)
			slowestStatus.IsClosed = false
		}
	}
	if slowestStatus.IsClosed {
		return &messages.StdinStatus{NextOffset: request.Offset, IsClosed: true}, nil
	}
	return slowestStatus, nil
}
