//go:build linux

package isolation

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
)

// oomWatcher kills all processes of a version 1 cgroup that reaches its own memory limit, as
// memory.oom.group does in version 2. Otherwise the kernel kills one process and a script continues
// with its next command.
//
// The kernel signals an eventfd before it selects an OOM victim. It signals the cgroup whose limit was reached and then
// all descendants, so the event count of the keeper's cgroup is subtracted from that of a task's cgroup.
type oomWatcher struct {
	epollFD int

	mu              sync.Mutex
	inheritedEvents oomCounter
	// subscriptions is keyed by eventfd.
	subscriptions map[int]*oomSubscription
}

// oomCounter accumulates the OOM events of one cgroup.
type oomCounter struct {
	fd    int
	count uint64
}

type oomSubscription struct {
	// events starts at the inherited count, and exceeds that count only after an OOM event of this cgroup itself.
	events  oomCounter
	pidsDir string
}

func newOOMWatcher(ownMemoryDir string) (*oomWatcher, error) {
	inheritedEvents, err := openOOMCounter(ownMemoryDir)
	if err != nil {
		return nil, err
	}
	epollFD, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		unix.Close(inheritedEvents.fd)
		return nil, err
	}
	w := &oomWatcher{epollFD: epollFD, inheritedEvents: inheritedEvents, subscriptions: map[int]*oomSubscription{}}
	go w.handleEvents()
	return w, nil
}

func openOOMCounter(memoryDir string) (oomCounter, error) {
	controlFD, err := unix.Open(memoryDir+"/memory.oom_control", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return oomCounter{}, fmt.Errorf("cannot open %s/memory.oom_control: %w", memoryDir, err)
	}
	defer unix.Close(controlFD)
	eventFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return oomCounter{}, err
	}
	if err := writeFile(memoryDir+"/cgroup.event_control", fmt.Sprintf("%d %d", eventFD, controlFD)); err != nil {
		unix.Close(eventFD)
		return oomCounter{}, err
	}
	return oomCounter{fd: eventFD}, nil
}

// readCount adds the pending events to the count and returns it.
func (c *oomCounter) readCount() uint64 {
	var buffer [8]byte
	if _, err := unix.Read(c.fd, buffer[:]); err == nil {
		c.count += binary.NativeEndian.Uint64(buffer[:])
	}
	return c.count
}

// subscribe registers for the OOM events of g, which must be empty or must never have had a memory limit.
func (w *oomWatcher) subscribe(g *cgroup) (*oomSubscription, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	baseline := w.inheritedEvents.readCount()
	events, err := openOOMCounter(g.getDirectory(machine.Memory))
	if err != nil {
		return nil, err
	}
	// Registering during an ancestor's OOM signals the eventfd immediately, so the pending event is discarded.
	events.readCount()
	events.count = baseline
	err = unix.EpollCtl(w.epollFD, unix.EPOLL_CTL_ADD, events.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(events.fd)})
	if err != nil {
		unix.Close(events.fd)
		return nil, err
	}
	subscription := &oomSubscription{events: events, pidsDir: g.getDirectory(machine.Pids)}
	w.subscriptions[events.fd] = subscription
	return subscription, nil
}

func (w *oomWatcher) unsubscribe(subscription *oomSubscription) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fd := subscription.events.fd
	delete(w.subscriptions, fd)
	// Close alone does not deregister fd while a process that is being forked has a copy of the descriptor.
	_ = unix.EpollCtl(w.epollFD, unix.EPOLL_CTL_DEL, fd, nil)
	unix.Close(fd)
}

// hasReachedLimit reports whether the subscribed cgroup has run out of memory under its own limit.
func (w *oomWatcher) hasReachedLimit(subscription *oomSubscription) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hasOwnEvent(subscription)
}

// hasOwnEvent reads the counters in the reverse of the kernel's signalling order, so that an ancestor's event is never
// counted only in the task's cgroup.
func (w *oomWatcher) hasOwnEvent(subscription *oomSubscription) bool {
	count := subscription.events.readCount()
	return count > w.inheritedEvents.readCount()
}

// handleEvents processes OOM events until the process exits. It must kill the task before the victim's parent resumes,
// so its thread has real-time priority if permitted.
func (w *oomWatcher) handleEvents() {
	runtime.LockOSThread()
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1, Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0)
	events := make([]unix.EpollEvent, 16)
	for {
		eventCount, _ := unix.EpollWait(w.epollFD, events, -1) // On EINTR, EpollWait returns no events.
		for _, event := range events[:max(eventCount, 0)] {
			w.killCgroupIfOverLimit(int(event.Fd))
		}
	}
}

func (w *oomWatcher) killCgroupIfOverLimit(eventFD int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if subscription := w.subscriptions[eventFD]; subscription != nil && w.hasOwnEvent(subscription) {
		killCgroup(subscription.pidsDir)
	}
}
