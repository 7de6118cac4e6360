package application

import (
	"cmp"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxAppsPerPage        = 10_000
	maxListedAppsPerQueue = 5
)

// directory indexes the latest summaries that the parent has received from its live children.
type directory struct {
	entries     btree.Map[messages.AppID, *directoryEntry]
	appsByQueue map[messages.QueuePath]*btree.Set[messages.AppID]
	countByUser map[queueUser]int32
	stateCounts messages.Counts
	// appsByName lists the ids of each user's jobs with one name, in ascending order.
	appsByName map[userJobName][]messages.AppID
}

type queueUser struct {
	queue messages.QueuePath
	user  messages.UserName
}

type directoryEntry struct {
	*messages.AppSummary
	// unrecordedUsage is moved out of the summary, so that job lists omit it.
	unrecordedUsage *messages.UnrecordedUsage
	// targetQueue is the destination of a pending move. The job counts toward both queues until its summary confirms
	// the move.
	targetQueue messages.QueuePath
}

func (d *directory) upsertSummary(summary *messages.AppSummary) {
	entry, found := d.entries.Get(summary.ID)
	if !found {
		entry = &directoryEntry{AppSummary: summary}
		d.entries.Set(summary.ID, entry)
		d.addName(summary)
		d.addToQueue(entry, summary.Queue)
	} else {
		*d.stateCounts.CounterFor(entry.State)--
	}
	if entry.Queue != summary.Queue {
		d.removeFromQueue(entry, entry.Queue)
		d.addToQueue(entry, summary.Queue)
	}
	entry.AppSummary = summary
	entry.unrecordedUsage, summary.UnrecordedUsage = summary.UnrecordedUsage, nil
	if entry.targetQueue == summary.Queue {
		entry.targetQueue = ""
	}
	*d.stateCounts.CounterFor(summary.State)++
}

func (d *directory) removeJob(id messages.AppID) {
	if entry, found := d.entries.Delete(id); found {
		*d.stateCounts.CounterFor(entry.State)--
		d.removeName(entry.AppSummary)
		d.removeFromQueue(entry, entry.Queue)
		d.removeFromQueue(entry, entry.targetQueue)
	}
}

func (d *directory) beginMove(id messages.AppID, queue messages.QueuePath) {
	if entry, found := d.entries.Get(id); found {
		if entry.targetQueue != entry.Queue {
			d.removeFromQueue(entry, entry.targetQueue)
		}
		entry.targetQueue = queue
		d.addToQueue(entry, queue)
	}
}

// cancelMove undoes beginMove after the job has rejected the move to rejectedQueue.
func (d *directory) cancelMove(id messages.AppID, rejectedQueue messages.QueuePath) {
	if entry, found := d.entries.Get(id); found && entry.targetQueue == rejectedQueue && entry.Queue != rejectedQueue {
		d.removeFromQueue(entry, rejectedQueue)
		entry.targetQueue = ""
	}
}

func (d *directory) addToQueue(entry *directoryEntry, queue messages.QueuePath) {
	if d.appsByQueue[queue] == nil {
		setMapEntry(&d.appsByQueue, queue, new(btree.Set[messages.AppID]))
	}
	if ids, key := d.appsByQueue[queue], (queueUser{queue, entry.User}); !ids.Contains(entry.ID) {
		ids.Insert(entry.ID)
		setMapEntry(&d.countByUser, key, d.countByUser[key]+1)
	}
}

func (d *directory) removeFromQueue(entry *directoryEntry, queue messages.QueuePath) {
	ids, key := d.appsByQueue[queue], queueUser{queue, entry.User}
	if ids == nil || !ids.Contains(entry.ID) {
		return
	}
	ids.Delete(entry.ID)
	if ids.Len() == 0 {
		delete(d.appsByQueue, queue)
	}
	d.countByUser[key]--
	if d.countByUser[key] == 0 {
		delete(d.countByUser, key)
	}
}

func (d *directory) listJobsInQueue(queue messages.QueuePath) []messages.AppID {
	if ids := d.appsByQueue[queue]; ids != nil {
		return ids.Keys()
	}
	return nil
}

func (d *directory) countJobsInQueue(queue messages.QueuePath) int32 {
	if ids := d.appsByQueue[queue]; ids != nil {
		return int32(ids.Len())
	}
	return 0
}

func (d *directory) listOccupancy() (occupancy []messages.QueueOccupancy) {
	for _, queue := range actors.SortedKeys(d.appsByQueue) {
		ids := d.listJobsInQueue(queue)
		occupancy = append(occupancy, messages.QueueOccupancy{
			Queue: queue, JobCount: int32(len(ids)), Apps: ids[:min(maxListedAppsPerQueue, len(ids))],
		})
	}
	return occupancy
}

func (d *directory) searchJobs(query *messages.ListApps) []messages.AppSummary {
	limit := min(cmp.Or(max(0, int(query.Limit)), maxAppsPerPage), maxAppsPerPage)
	isMatch := query.BuildFilter()
	var matches []*messages.AppSummary // Summaries are large, so they are copied only once.
	// If query.Before is zero, the subtraction wraps around to the highest id.
	d.entries.Descend(query.BeforeId-1, func(id messages.AppID, entry *directoryEntry) bool {
		if id > query.AfterId && isMatch(entry.AppSummary) {
			matches = append(matches, entry.AppSummary)
		}
		return id > query.AfterId && len(matches) < limit
	})
	summaries := make([]messages.AppSummary, len(matches))
	for i, summary := range matches {
		summaries[i] = *summary
	}
	return summaries
}
