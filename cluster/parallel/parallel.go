// Package parallel makes one request for each of many items, several at a time. Concurrent requests share their round
// trips, and the server's journal commits. It is internal.
package parallel

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
)

// MaxConcurrentCalls is the number of calls in flight. It is below the number of a client's idle connections.
const MaxConcurrentCalls = 32

// Map returns the result of call for each of items, in order. The first error cancels the remaining calls.
func Map[Item, Result any](
	ctx context.Context, items []Item, call func(context.Context, Item) (Result, error),
) ([]Result, error) {
	results := make([]Result, len(items))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(MaxConcurrentCalls)
	for index, item := range items {
		calls.Go(func() (err error) {
			if err := ctx.Err(); err != nil {
				return err
			}
			results[index], err = call(ctx, item)
			return err
		})
	}
	return results, calls.Wait()
}

// ForEach calls call for each of items, even after an error, and joins the errors in the order of items.
func ForEach[Item any](items []Item, call func(Item) error) error {
	callErrors, _ := Map(context.Background(), items, func(_ context.Context, item Item) (error, error) {
		return call(item), nil
	})
	return errors.Join(callErrors...)
}

// ForEachInOrder is ForEach with one call at a time, for requests whose order affects their result.
func ForEachInOrder[Item any](items []Item, call func(Item) error) error {
	callErrors := make([]error, len(items))
	for index, item := range items {
		callErrors[index] = call(item)
	}
	return errors.Join(callErrors...)
}
