package sim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/registry"
	"github.com/heddle-scheduler/heddle/messages"
)

// Restore stops every server and assigns the cluster a new identity, like restoring a backup of the current state with
// --keep-tokens and --resume. StartServer begins the first term.
func (w *World) Restore() { w.restore(registry.Restoration{KeepTokens: true, Resume: true}) }

// RestoreSuspended is like Restore without --keep-tokens and --resume: restored jobs, triggers and nodes are suspended
// until a ResumeCluster request.
func (w *World) RestoreSuspended() { w.restore(registry.Restoration{}) }

func (w *World) restore(restoration registry.Restoration) {
	w.CrashServer()
	for _, s := range w.deposedServers {
		s.terminate()
	}
	w.epoch = messages.Epoch{Cluster: w.epoch.Cluster + 1}
	restoration.Now, restoration.Salt = w.now, fmt.Sprint(w.epoch.Cluster)
	restoration.LastEvent.Time = w.crashTime
	records, err := restoration.BuildRecords(w.records)
	if err != nil {
		panic(err)
	}
	j := newJournal(w)
	j.appends.push(pendingAppend{records: records})
	j.storeAppends(1)
}

// Keys returns the addresses of the actors that have records.
func (t recordTable) Keys() []messages.Address { return slices.Collect(maps.Keys(t)) }

// Load returns the records of key.
func (t recordTable) Load(key messages.Address) []messages.Record { return t[key] }
