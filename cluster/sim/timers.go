package sim

import (
	"container/heap"

	"github.com/heddle-scheduler/heddle/messages"
)

type timer struct {
	deadline messages.Time
	// sequence orders timers with the same deadline by the time at which they were set.
	sequence uint64
	// heapPosition is the timer's heap index plus one, or zero if the timer is not set.
	heapPosition int
	callback     func()
}

// timerHeap is a min-heap of timers by deadline.
type timerHeap struct {
	heap         []*timer
	lastSequence uint64
}

func (t *timerHeap) Len() int { return len(t.heap) }

func (t *timerHeap) Less(i, j int) bool {
	a, b := t.heap[i], t.heap[j]
	return a.deadline < b.deadline || a.deadline == b.deadline && a.sequence < b.sequence
}

func (t *timerHeap) Swap(i, j int) {
	t.heap[i], t.heap[j] = t.heap[j], t.heap[i]
	t.heap[i].heapPosition, t.heap[j].heapPosition = i+1, j+1
}

func (t *timerHeap) Push(x any) {
	t.heap = append(t.heap, x.(*timer))
	x.(*timer).heapPosition = len(t.heap)
}

func (t *timerHeap) Pop() any {
	lastIndex := len(t.heap) - 1
	t.heap[lastIndex].heapPosition = 0
	t.heap[lastIndex], t.heap = nil, t.heap[:lastIndex]
	return nil
}

func (t *timerHeap) peek() *timer {
	if len(t.heap) == 0 {
		return nil
	}
	return t.heap[0]
}

func (w *World) setTimer(t *timer, delay messages.Duration) {
	w.timers.lastSequence++
	t.deadline, t.sequence = w.now.Add(delay), w.timers.lastSequence
	if t.heapPosition == 0 {
		heap.Push(&w.timers, t)
	} else {
		heap.Fix(&w.timers, t.heapPosition-1)
	}
}

func (w *World) cancelTimer(t *timer) {
	if t.heapPosition != 0 {
		heap.Remove(&w.timers, t.heapPosition-1)
	}
}

func (w *World) fireTimer(t *timer) {
	w.now = max(w.now, t.deadline)
	w.cancelTimer(t)
	t.callback()
}

// fifo is a queue that reuses its memory.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int { return len(q.items) - q.head }

func (q *fifo[T]) peekItems() []T { return q.items[q.head:] }

func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	item := q.items[q.head]
	q.head++
	if 2*q.head >= len(q.items) {
		remainingCount := copy(q.items, q.items[q.head:])
		clear(q.items[remainingCount:])
		q.items, q.head = q.items[:remainingCount], 0
	}
	return item
}
