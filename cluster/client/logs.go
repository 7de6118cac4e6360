package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// nodeResponseTimeout is the retry timeout for reading an ended attempt's output from an unresponsive node, which
	// may be restarting.
	nodeResponseTimeout = 15 * time.Second
	// minPollInterval and maxPollInterval bound the interval between two polls of a job array's output.
	minPollInterval, maxPollInterval = 10 * time.Millisecond, 500 * time.Millisecond
	// maxTaskIndexGap is the largest distance, in tasks, between two active tasks that are listed in one request.
	maxTaskIndexGap = 32
	// backlogBytes is the response size that indicates that a task writes faster than its attached stream is read.
	backlogBytes = 32 << 10
)

// LogOptions selects the output that Logs returns.
type LogOptions struct {
	// Task is a task index. Nil selects all tasks, or only the master if the job has one.
	Task *int32
	// Attempt is an attempt number. Zero selects each task's latest attempt and, with Follow, all later ones.
	Attempt int32
	// AllAttempts starts at the oldest recorded attempt.
	AllAttempts bool
	// Follow continues until the job, or the selected task or attempt, has ended.
	Follow bool
	// Progress, if set, is called with the job whenever its state or counts change.
	Progress func(App)
}

// LogEntry is a chunk of one attempt's output.
type LogEntry struct {
	Task    int32 `json:"task"`
	Attempt int32 `json:"attempt"`
	Chunk
	// Problem is the reason why output is missing.
	Problem string `json:"problem,omitempty"`
	// End marks the last entry of this attempt.
	End bool `json:"end,omitempty"`
}

// Logs calls emitEntry with the output of job id, in order within each attempt, and returns the last observed state of the
// job. It resumes at the same offsets after a failover.
func (c *Client) Logs(ctx context.Context, id AppID, options LogOptions, emitEntry func(LogEntry) error) (App, error) {
	detail, err := c.App(ctx, id)
	if err != nil {
		return detail.App, err
	}
	f, err := newLogFollower(c, detail, options, emitEntry)
	if err != nil {
		return detail.App, err
	}
	err = f.run(ctx)
	return f.app, err
}

func newLogFollower(c *Client, detail AppDetail, options LogOptions, emitEntry func(LogEntry) error) (*logFollower, error) {
	app := detail.App
	if app.Master && options.Task == nil {
		options.Task = new(int32)
	}
	f := &logFollower{
		client: c, app: app, isGang: detail.Job.Gang, options: options, emitEntry: emitEntry,
		activeTasks: map[int32][]string{}, lastActivityTime: time.Now(),
	}
	if detail.Job.Array != "" {
		var err error
		f.array, err = messages.ParseIndexList(detail.Job.Array)
		if err != nil {
			return nil, err
		}
	}
	if options.Task != nil {
		if f.array != nil && !f.array.Contains(messages.TaskIndex(*options.Task)) {
			message := fmt.Sprintf("%s has no task %d; its task indices are %.100s", app.ID, *options.Task, f.array)
			return nil, &Error{CodeNotFound, message}
		}
		if total := max(1, app.Counts.Total()); *options.Task < 0 || f.getOrdinal(*options.Task) >= total {
			message := fmt.Sprintf("%s has no task %d; its tasks are numbered from 0 to %d", app.ID, *options.Task, total-1)
			return nil, &Error{CodeNotFound, message}
		}
		f.activeTasks[*options.Task] = nil
	}
	return f, nil
}

// logFollower discovers a job's attempts as they start, and reads their output. The cost of each poll is proportional
// to the number of active tasks, not to the size of the job.
type logFollower struct {
	client    *Client
	app       App
	isGang    bool
	options   LogOptions
	emitEntry func(LogEntry) error
	// isAttached selects the attached streams instead of the stored logs.
	isAttached bool

	// array is nil if the task indices count from 0.
	array messages.IndexList
	// nextTaskIndex exceeds the index of every task that has been observed to start.
	nextTaskIndex int32
	// activeTasks maps each task below nextTaskIndex that may start another attempt to its known containers.
	activeTasks      map[int32][]string
	openStreams      []*attemptStream
	finishingStreams []*attemptStream
	// hasBacklog reports that a task may be blocked until the next read.
	hasBacklog       bool
	hasFoundAttempt  bool
	reportedVersion  string
	lastActivityTime time.Time
	// isAwaitingStart is set during a long poll for a job that has not started. Other goroutines may read it.
	isAwaitingStart atomic.Bool
}

// streamState is the progress of an attemptStream.
type streamState uint8

const (
	streamReading     streamState = iota // More output may follow.
	streamComplete                       // All available output was read.
	streamUnreachable                    // Reading was abandoned because the node did not respond.
)

// attemptStream is the read state of one attempt's output.
type attemptStream struct {
	taskIndex             int32
	attempt               Try
	offset                int64
	gapCount              int
	unresponsiveStartTime time.Time
	state                 streamState
	needsAck              bool
}

func (f *logFollower) run(ctx context.Context) error {
	for {
		if f.options.Progress != nil && f.reportedVersion != f.app.Version {
			f.reportedVersion = f.app.Version
			f.options.Progress(f.app)
		}
		startTime := time.Now()
		if err := f.refreshActiveTasks(ctx); err != nil {
			return err
		}
		hasMore, err := f.discoverTasks(ctx)
		if err != nil {
			return err
		}
		hadOpen := len(f.openStreams) > 0
		if err := f.readOpenStreams(ctx); err != nil {
			return err
		}
		switch {
		case !hasMore && len(f.openStreams) == 0 && f.isFinished():
			return f.checkAttemptFound()
		case !f.options.Follow:
		case hasMore:
			err = f.refreshApp(ctx, "")
		case !hadOpen || f.isSingleTask() && len(f.openStreams) == 0:
			err = f.refreshApp(ctx, f.app.Version)
		case f.isSingleTask() && f.openStreams[0].unresponsiveStartTime.IsZero():
			err = f.refreshApp(ctx, "")
		default:
			// The delay grows with the idle time, and limits polling to half of the elapsed time.
			delay := min(maxPollInterval, max(minPollInterval, time.Since(f.lastActivityTime)/8, time.Since(startTime)))
			if f.hasBacklog || f.app.State.Ended() && len(f.openStreams) == 0 {
				delay = 0
			}
			err = cmp.Or(sleep(ctx, delay), f.refreshApp(ctx, ""))
		}
		if err != nil {
			return err
		}
	}
}

func (f *logFollower) isSingleTask() bool { return f.options.Task != nil || f.app.Counts.Total() == 1 }

func (f *logFollower) isFinished() bool {
	return !f.options.Follow || f.app.State.Ended() || f.options.Task != nil && len(f.activeTasks) == 0
}

func (f *logFollower) checkAttemptFound() error {
	if f.options.Attempt != 0 && !f.hasFoundAttempt {
		message := fmt.Sprintf("%s has no attempt %d on record; `heddle app tasks %[1]s --json` lists the attempts",
			f.app.ID, f.options.Attempt)
		return &Error{CodeNotFound, message}
	}
	return nil
}

func (f *logFollower) refreshApp(ctx context.Context, version string) error {
	f.isAwaitingStart.Store(version != "" && f.app.Started == nil)
	defer f.isAwaitingStart.Store(false)
	app, err := f.client.AwaitChange(ctx, f.app.ID, version)
	if err == nil {
		f.app = app
	}
	return err
}

// refreshActiveTasks fetches the current state of the tasks in f.activeTasks.
func (f *logFollower) refreshActiveTasks(ctx context.Context) error {
	streamsByContainer := make(map[string]*attemptStream, len(f.openStreams))
	for _, s := range slices.Concat(f.openStreams, f.finishingStreams) {
		streamsByContainer[s.attempt.Container] = s
	}
	for indices := slices.Sorted(maps.Keys(f.activeTasks)); len(indices) > 0; {
		batchSize := 1
		getDistance := func(startPosition, endPosition int) int32 {
			return f.getOrdinal(indices[endPosition]) - f.getOrdinal(indices[startPosition])
		}
		for batchSize < len(indices) && getDistance(batchSize-1, batchSize) <= maxTaskIndexGap &&
			getDistance(0, batchSize) < MaxPage {
			batchSize++
		}
		query := TaskQuery{From: indices[0], Limit: int(getDistance(0, batchSize-1)) + 1}
		page, err := f.client.TaskPage(ctx, f.app.ID, query)
		if err != nil {
			return err
		}
		for _, task := range page.Tasks {
			if _, isActive := f.activeTasks[task.Index]; isActive {
				f.handleTask(task, streamsByContainer)
			}
		}
		indices = indices[batchSize:]
	}
	if !f.options.Follow {
		clear(f.activeTasks)
	}
	return nil
}

// discoverTasks handles one page of the tasks that have started since the last poll, and reports whether more pages may
// follow.
func (f *logFollower) discoverTasks(ctx context.Context) (hasMore bool, err error) {
	counts, discoveredCount := f.app.Counts, f.getOrdinal(f.nextTaskIndex)
	if f.options.Task != nil || discoveredCount >= counts.Total() || f.app.Started == nil && !f.app.State.Ended() {
		return false, nil
	}
	expectedCount := max(0, counts.Total()-counts.Pending-discoveredCount)
	page, err := f.client.TaskPage(ctx, f.app.ID, TaskQuery{From: f.nextTaskIndex, Limit: min(MaxPage, int(expectedCount)+maxTaskIndexGap)})
	if err != nil {
		return false, err
	}
	startedTasks, err := f.trimUnstartedTasks(ctx, page)
	for _, task := range startedTasks {
		f.handleTask(task, nil)
		f.nextTaskIndex = task.Index + 1
	}
	return page.Next != 0 && len(startedTasks) == len(page.Tasks), err
}

// getOrdinal returns the number of the job's tasks whose index is less than index.
func (f *logFollower) getOrdinal(index int32) int32 {
	if f.array == nil {
		return index
	}
	return int32(f.array.CountBelow(messages.TaskIndex(index)))
}

// trimUnstartedTasks returns page.Tasks without the tasks after which none has started. Any number of unstarted tasks
// can precede a started one: they may be cancelled, wait for a prerequisite, or have been rejected with their chain.
func (f *logFollower) trimUnstartedTasks(ctx context.Context, page TaskPage) ([]Task, error) {
	tasks := page.Tasks
	for len(tasks) > 0 && len(tasks[len(tasks)-1].Tries) == 0 {
		tasks = tasks[:len(tasks)-1]
	}
	if len(tasks) == len(page.Tasks) || page.Next == 0 {
		return tasks, nil
	}
	laterPage, err := f.client.TaskPage(ctx, f.app.ID, TaskQuery{Started: true, From: page.Next, Limit: 1})
	if len(laterPage.Tasks) > 0 {
		return page.Tasks, nil
	}
	return tasks, err
}

// handleTask opens a stream for each new attempt of task, and updates the attempts of the streams in
// streamsByContainer.
func (f *logFollower) handleTask(task Task, streamsByContainer map[string]*attemptStream) {
	attempts := slices.DeleteFunc(task.Tries, func(attempt Try) bool { return attempt.Refused })
	knownContainers := f.activeTasks[task.Index]
	var containers []string
	for i, attempt := range attempts {
		containers = append(containers, attempt.Container)
		isSelectedByDefault := f.options.AllAttempts || knownContainers != nil || i == len(attempts)-1
		isSelected := attempt.Attempt == f.options.Attempt || f.options.Attempt == 0 && isSelectedByDefault
		if s := streamsByContainer[attempt.Container]; s != nil {
			s.attempt = attempt
		} else if isSelected && !slices.Contains(knownContainers, attempt.Container) {
			f.openStreams = append(f.openStreams, &attemptStream{taskIndex: task.Index, attempt: attempt})
			f.hasFoundAttempt, f.lastActivityTime = true, time.Now()
		}
	}
	for _, container := range knownContainers {
		if s := streamsByContainer[container]; s != nil && !slices.Contains(containers, container) {
			s.attempt.Ended = new(time.Now()) // The attempt was rejected by the node or is no longer recorded.
		}
	}
	f.activeTasks[task.Index] = append([]string{}, containers...)
	hasSelectedAttemptEnded := f.options.Attempt != 0 && slices.ContainsFunc(attempts, func(attempt Try) bool {
		return attempt.Attempt >= f.options.Attempt && attempt.Ended != nil
	})
	// A gang member that succeeded is restarted when another member fails.
	if hasSelectedAttemptEnded || task.State.Ended() && !f.isGang {
		delete(f.activeTasks, task.Index)
	}
}

// readOpenStreams emits the available output of each stream in f.openStreams.
func (f *logFollower) readOpenStreams(ctx context.Context) error {
	shouldWait := f.options.Follow && f.isSingleTask() && len(f.openStreams) == 1
	f.hasBacklog = false
	for batch := range slices.Chunk(f.openStreams, MaxReads) {
		outputs, err := f.fetchOutput(ctx, shouldWait, batch...)
		if err != nil {
			return err
		}
		for i, s := range batch {
			if err := f.drainStream(ctx, s, outputs[i]); err != nil {
				return err
			}
		}
	}
	return f.finishStreams(ctx)
}

func (f *logFollower) fetchOutput(ctx context.Context, shouldWait bool, streams ...*attemptStream) ([]Output, error) {
	request := OutputRequest{Reads: listOffsets(streams), Wait: shouldWait}
	if f.isAttached {
		return f.client.ReadStreams(ctx, f.app.ID, request)
	}
	return f.client.ReadOutput(ctx, f.app.ID, request)
}

// drainStream emits output and then the remaining output of s, unless further reads would starve other streams.
func (f *logFollower) drainStream(ctx context.Context, s *attemptStream, output Output) error {
	// One buffer receives the next response while the other's is emitted.
	nextBuffer, otherBuffer := new([]byte), new([]byte)
	for {
		if output.Error != nil {
			return f.handleReadError(s, output.Error)
		}
		hasBacklog := f.isAttached && output.Next-s.offset >= backlogBytes
		f.hasBacklog = f.hasBacklog || hasBacklog
		s.offset, s.unresponsiveStartTime = output.Next, time.Time{}
		fetchNext := func() ([]Output, error) { return f.fetchOutput(ctx, f.options.Follow && s.attempt.Ended == nil, s) }
		if hasBacklog && f.isSingleTask() && !output.End {
			// The next read overlaps the delivery of this one. It acknowledges only bytes that have been received.
			request := OutputRequest{Reads: listOffsets([]*attemptStream{s}), Wait: s.attempt.Ended == nil}
			read, buffer := newStreamRequest(f.app.ID, "read", request), nextBuffer
			fetchNext = startInBackground(func() ([]Output, error) { return f.client.fetchOutputs(ctx, read, buffer) })
			nextBuffer, otherBuffer = otherBuffer, nextBuffer
		}
		for _, chunk := range output.Chunks {
			f.lastActivityTime = time.Now()
			if chunk.Dropped > 0 {
				s.gapCount++
			}
			if err := f.emitEntry(LogEntry{Task: s.taskIndex, Attempt: s.attempt.Attempt, Chunk: chunk}); err != nil {
				return err
			}
		}
		// A second gap indicates that the task writes faster than it can be read.
		isCaughtUp := len(output.Chunks) == 0 || s.attempt.Ended == nil && s.gapCount > 1
		switch {
		case output.End || isCaughtUp && (!f.options.Follow || s.attempt.Ended != nil):
			return f.endStream(s, streamComplete, LogEntry{})
		case f.options.Follow && s.attempt.Ended == nil && (!f.isSingleTask() || len(output.Chunks) == 0):
			return nil
		}
		outputs, err := fetchNext()
		if err != nil {
			return err
		}
		output = outputs[0]
	}
}

// handleReadError determines whether to retry a failed read of s. If the read is not retried, it ends s and, if no
// output was read, emits the attempt's recorded Tail.
func (f *logFollower) handleReadError(s *attemptStream, cause *Error) error {
	if s.unresponsiveStartTime.IsZero() {
		s.unresponsiveStartTime = time.Now()
	}
	timeout := nodeResponseTimeout
	if f.isAttached {
		timeout = DefaultPatience
	}
	mayRecover := s.attempt.Cause != CauseLost && time.Since(s.unresponsiveStartTime) < timeout
	if f.options.Follow && (mayRecover || s.attempt.Ended == nil && !f.app.State.Ended()) {
		return nil
	}

	entry := LogEntry{Problem: cause.Message}
	if s.offset == 0 {
		entry.Data = []byte(s.attempt.Tail)
	}
	return f.endStream(s, streamUnreachable, entry)
}

func (f *logFollower) endStream(s *attemptStream, state streamState, entry LogEntry) error {
	s.state = state
	entry.Task, entry.Attempt, entry.End = s.taskIndex, s.attempt.Attempt, true
	return f.emitEntry(entry)
}
