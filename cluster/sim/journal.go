package sim

import "github.com/heddle-scheduler/heddle/messages"

// recordTable maps each live key to its durable records.
type recordTable map[messages.Address][]messages.Record

// journal is one term's writer to a recordTable. It has at most one commit in flight.
type journal struct {
	world   *World
	records recordTable
	appends fifo[pendingAppend]
	// inFlightCount is the number of appends in the in-flight commit.
	inFlightCount int
	isFenced      bool
	worker        worker
	// durableCount is the number of stored appends whose callbacks have not yet run.
	durableCount int
}

type pendingAppend struct {
	records   []messages.Record
	onDurable func()
}

func newJournal(w *World) *journal {
	j := &journal{world: w, records: w.records}
	j.worker.run = j.run
	return j
}

func (j *journal) Append(records []messages.Record, onCommit func()) {
	j.appends.push(pendingAppend{records, onCommit})
	j.world.scheduleWorker(&j.worker)
}

func (j *journal) Load(key messages.Address) []messages.Record { return j.records[key] }

func (j *journal) run() bool {
	switch {
	case j.isFenced:
		return false
	case j.durableCount > 0:
		for range j.world.pickBatchSize(j.durableCount) {
			j.durableCount--
			j.appends.pop().onDurable()
		}
	case j.inFlightCount > 0 || j.appends.len() == 0:
		return false
	case j.world.options.CommitDelay == 0:
		j.storeAppends(j.appends.len())
	default:
		j.inFlightCount = j.appends.len()
		j.world.scheduleOperation(j.world.options.CommitDelay, func() {
			j.storeAppends(j.inFlightCount)
			j.world.scheduleWorker(&j.worker)
		})
	}
	return true
}

// storeAppends makes the first count appends durable.
func (j *journal) storeAppends(count int) {
	j.inFlightCount, j.durableCount = 0, count
	for _, a := range j.appends.peekItems()[:count] {
		for _, record := range a.records {
			switch record.Op {
			case messages.OpChange:
				j.records[record.Key] = append(j.records[record.Key], record)
			case messages.OpCheckpoint:
				j.records[record.Key] = []messages.Record{record}
			case messages.OpDelete:
				delete(j.records, record.Key)
			}
		}
		if onCommit := j.world.options.Hooks.OnCommit; onCommit != nil && len(a.records) > 0 {
			onCommit(a.records)
		}
	}
}

func (j *journal) fence() {
	j.storeAppends(j.world.pickBatchSize(j.inFlightCount))
	j.isFenced = true
}

// Records returns the durable records of key: its latest checkpoint, if any, and all later changes.
func (w *World) Records(key messages.Address) []messages.Record { return w.records[key] }
