package actors

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const injectedPanic = "injected panic"

// memoryJournal is a Journal that commits immediately, unless it is paused.
type memoryJournal struct {
	// commitMutex serialises the done callbacks, and guards isPaused and queuedCommits.
	commitMutex   sync.Mutex
	isPaused      bool
	queuedCommits []func()

	recordsMutex sync.Mutex
	records      []messages.Record
}

func (j *memoryJournal) Append(records []messages.Record, onCommit func()) {
	j.commitMutex.Lock()
	defer j.commitMutex.Unlock()
	j.queuedCommits = append(j.queuedCommits, func() {
		j.recordsMutex.Lock()
		j.records = append(j.records, records...)
		j.recordsMutex.Unlock()
		onCommit()
	})
	j.runQueuedCommits()
}

func (j *memoryJournal) Load(key messages.Address) []messages.Record {
	j.recordsMutex.Lock()
	defer j.recordsMutex.Unlock()
	return slices.DeleteFunc(slices.Clone(j.records), func(record messages.Record) bool { return record.Key != key })
}

func (j *memoryJournal) setPaused(isPaused bool) {
	j.commitMutex.Lock()
	defer j.commitMutex.Unlock()
	j.isPaused = isPaused
	j.runQueuedCommits()
}

func (j *memoryJournal) runQueuedCommits() {
	if j.isPaused {
		return
	}
	for _, commit := range j.queuedCommits {
		commit()
	}
	j.queuedCommits = nil
}

// recordingTransport is a Transport that stores the App field of each Submitted message, by sender.
type recordingTransport struct {
	mutex       sync.Mutex
	idsBySender map[messages.Address][]messages.AppID
}

func (r *recordingTransport) Send(envelopes []messages.Envelope) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, envelope := range envelopes {
		id := testutil.Must(envelope.Decode()).(*messages.Submitted).App
		r.idsBySender[envelope.Sender] = append(r.idsBySender[envelope.Sender], id)
	}
}

// idAllocator is a durable actor that records and returns the next id for each request.
// It panics at the end of the step for a Cancel.
type idAllocator struct {
	lastID    messages.AppID
	onStarted func(*messages.Started)
}

func (a *idAllocator) Apply(record messages.Message) { a.lastID = record.(*messages.Submitted).App }

func (a *idAllocator) Checkpoint() messages.Message { return &messages.Submitted{App: a.lastID} }

func (a *idAllocator) Step(input Input, effects *Effects) {
	if startedMessage, isStarted := input.Message.(*messages.Started); isStarted {
		a.onStarted(startedMessage)
		return
	}
	effects.Record(a, &messages.Submitted{App: a.lastID + 1})
	effects.Send(input.Sender, &messages.Submitted{App: a.lastID})
	if _, isCancel := input.Message.(*messages.Cancel); isCancel {
		panic(injectedPanic)
	}
}

// startRecord is the Started message of one incarnation, with the time since the fixture was created.
type startRecord struct {
	message messages.Started
	elapsed time.Duration
}

// supervisorFixture runs two idAllocators in a real System. It must be used inside a synctest bubble.
type supervisorFixture struct {
	system    *System
	journal   memoryJournal
	transport recordingTransport

	mutex        sync.Mutex
	startRecords map[messages.Address][]startRecord
	restartKinds []messages.Kind
}

var failingAddress, siblingAddress = messages.AppID(1).Address(), messages.AppID(2).Address()

func newSupervisorFixture(t *testing.T) *supervisorFixture {
	f := &supervisorFixture{startRecords: map[messages.Address][]startRecord{}}
	f.transport.idsBySender = map[messages.Address][]messages.AppID{}
	startTime := time.Now()
	f.system = NewSystem(Options{
		Transport: &f.transport, Journal: &f.journal, Clock: time.Now, Log: hclog.NewNullLogger(),
		Factory: func(address messages.Address) Actor {
			return &idAllocator{onStarted: func(m *messages.Started) {
				f.mutex.Lock()
				defer f.mutex.Unlock()
				f.startRecords[address] = append(f.startRecords[address], startRecord{*m, time.Since(startTime)})
			}}
		},
		OnRestart: func(kind messages.Kind) {
			f.mutex.Lock()
			defer f.mutex.Unlock()
			f.restartKinds = append(f.restartKinds, kind)
		},
	})
	t.Cleanup(f.system.Stop)
	f.system.Start(failingAddress, siblingAddress)
	return f
}

// sendRequests delivers requests to address, and returns when all goroutines are blocked.
func (f *supervisorFixture) sendRequests(address messages.Address, requests ...messages.Message) {
	var envelopes []messages.Envelope
	for _, request := range requests {
		envelopes = append(envelopes, messages.Envelope{Recipient: address, Tag: request.MessageTag(),
			Body: messages.Encode(request)})
	}
	f.system.Deliver(envelopes)
	synctest.Wait()
}

func (f *supervisorFixture) listStarts(address messages.Address) []startRecord {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.startRecords[address])
}

func (f *supervisorFixture) assertSentIDs(t *testing.T, sender messages.Address, expected ...messages.AppID) {
	t.Helper()
	f.transport.mutex.Lock()
	defer f.transport.mutex.Unlock()
	if actual := f.transport.idsBySender[sender]; !slices.Equal(actual, expected) {
		t.Errorf("%s sent the ids %v, expected %v", sender, actual, expected)
	}
}

func TestSupervisorRestartsOnlyFailedActorFromItsRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSupervisorFixture(t)
		f.sendRequests(failingAddress, &messages.ReserveID{}, &messages.Cancel{}, &messages.ReserveID{})
		f.sendRequests(siblingAddress, &messages.ReserveID{})
		f.assertSentIDs(t, failingAddress, 1)
		f.assertSentIDs(t, siblingAddress, 1)
		testutil.AssertEqual(t, "the record count after the panic", len(f.journal.Load(failingAddress)), 1)

		// The failed step allocated id 2 only in memory, so the next request in the mailbox is assigned id 2.
		synctest.Sleep(initialBackOff)
		f.assertSentIDs(t, failingAddress, 1, 2)
		startRecords := f.listStarts(failingAddress)
		if len(startRecords) != 2 || startRecords[1].message.Incarnation <= startRecords[0].message.Incarnation {
			t.Fatalf("the starts are %v, expected two with increasing incarnations", startRecords)
		}
		testutil.AssertEqual(t, "Started.Crashes", startRecords[1].message.CrashCount, 1)
		testutil.AssertEqual(t, "Started.Panic", startRecords[1].message.PanicMessage, injectedPanic)
		testutil.AssertEqual(t, "the sibling's start count", len(f.listStarts(siblingAddress)), 1)
		if !slices.Equal(f.restartKinds, []messages.Kind{messages.KindApp}) {
			t.Errorf("OnRestart received %v, expected one call with KindApp", f.restartKinds)
		}
	})
}

func TestSupervisorDoublesBackOffUpToLimitAndResetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSupervisorFixture(t)
		expectedMilliseconds := []int64{10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5000, 5000}
		for range expectedMilliseconds {
			f.sendRequests(failingAddress, &messages.Cancel{})
		}
		const idleDuration = 2 * crashCountResetAge
		synctest.Sleep(idleDuration)
		startRecords := f.listStarts(failingAddress)
		var actualMilliseconds []int64
		for index, start := range startRecords[1:] {
			actualMilliseconds = append(actualMilliseconds, (start.elapsed - startRecords[index].elapsed).Milliseconds())
		}
		if !slices.Equal(actualMilliseconds, expectedMilliseconds) {
			t.Fatalf("the back-offs are %v ms, expected %v", actualMilliseconds, expectedMilliseconds)
		}

		f.sendRequests(failingAddress, &messages.Cancel{})
		synctest.Sleep(maxBackOff)
		startRecords = f.listStarts(failingAddress)
		lastStart := startRecords[len(startRecords)-1]
		testutil.AssertEqual(t, "the back-off after the reset", lastStart.elapsed-idleDuration, initialBackOff)
		testutil.AssertEqual(t, "Started.Crashes after the reset", lastStart.message.CrashCount, 1)
		f.assertSentIDs(t, failingAddress)
	})
}

func TestSupervisorDelaysRestartUntilEarlierRecordsAreDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newSupervisorFixture(t)
		f.journal.setPaused(true)
		f.sendRequests(failingAddress, &messages.ReserveID{}, &messages.Cancel{}, &messages.ReserveID{})
		synctest.Sleep(2 * maxBackOff)
		testutil.AssertEqual(t, "the start count before the commit", len(f.listStarts(failingAddress)), 1)
		f.assertSentIDs(t, failingAddress)

		f.journal.setPaused(false)
		synctest.Sleep(initialBackOff)
		f.assertSentIDs(t, failingAddress, 1, 2)
	})
}
