package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// userJobName identifies the jobs that a singleton may wait for. The parent releases a singleton once it has the lowest
// id among the live ones, and admits no singleton below a live one, so at most one of them is released at a time.
type userJobName struct {
	user messages.UserName
	name string
}

func (d *directory) addName(summary *messages.AppSummary) {
	key := userJobName{summary.User, summary.Name}
	position, _ := slices.BinarySearch(d.appsByName[key], summary.ID)
	setMapEntry(&d.appsByName, key, slices.Insert(d.appsByName[key], position, summary.ID))
}

func (d *directory) removeName(summary *messages.AppSummary) {
	key := userJobName{summary.User, summary.Name}
	ids := d.appsByName[key]
	switch position, _ := slices.BinarySearch(ids, summary.ID); {
	case len(ids) == 1:
		delete(d.appsByName, key)
	case position < len(ids)/2: // Jobs mostly end in order of id, so the shorter part is moved.
		copy(ids[1:], ids[:position])
		d.appsByName[key] = ids[1:]
	default:
		d.appsByName[key] = slices.Delete(ids, position, position+1)
	}
}

// findLastJobWithName returns the highest id among the live jobs with key, or zero.
func (d *directory) findLastJobWithName(key userJobName) messages.AppID {
	if ids := d.appsByName[key]; len(ids) > 0 {
		return ids[len(ids)-1]
	}
	return 0
}

// isDirectoryComplete is stricter than the barrier, which times out if a job does not report.
func (p *Parent) isDirectoryComplete() bool { return p.directory.entries.Len() >= p.liveCount }

func (p *Parent) watchSingleton(id messages.AppID, effects *actors.Effects) {
	if !isLive(p.entries[id]) {
		return
	}
	setMapEntry(&p.waitingSingletons, id, struct{}{})
	if entry, found := p.directory.entries.Get(id); found {
		p.releaseSingleton(userJobName{entry.User, entry.Name}, effects)
	} else {
		p.hasPostponedSingletons = true
	}
}

// releaseSingleton responds to the WatchSingleton, if any, of the earliest live job with key.
func (p *Parent) releaseSingleton(key userJobName, effects *actors.Effects) {
	if !p.isDirectoryComplete() {
		p.hasPostponedSingletons = true
		return
	}
	ids := p.directory.appsByName[key]
	if len(ids) == 0 {
		return
	}
	if _, isWaiting := p.waitingSingletons[ids[0]]; isWaiting {
		delete(p.waitingSingletons, ids[0])
		effects.Send(ids[0].Address(), &messages.SingletonReleased{})
	}
}

func (p *Parent) releasePostponedSingletons(effects *actors.Effects) {
	if !p.hasPostponedSingletons || !p.isDirectoryComplete() {
		return
	}
	p.hasPostponedSingletons = false
	for _, id := range actors.SortedKeys(p.waitingSingletons) {
		if entry, found := p.directory.entries.Get(id); found {
			p.releaseSingleton(userJobName{entry.User, entry.Name}, effects)
		}
	}
}

// checkSingletonOrder rejects a singleton that would become live below a job that does not wait for it.
func (p *Parent) checkSingletonOrder(id messages.AppID, user messages.UserName, spec *messages.JobSpec) error {
	if !spec.IsSingleton || id > p.lastID {
		return nil
	}
	if !p.isDirectoryComplete() {
		return messages.Fail(messages.CodeUnavailable, "the server is still loading the live jobs; repeat the request")
	}
	if lastID := p.directory.findLastJobWithName(userJobName{user, spec.Name}); lastID > id {
		return messages.Fail(messages.CodeConflict, "%s has --singleton, and the later job %s with the name %q is live; "+
			"wait until that has ended, or submit a new job", id, lastID, spec.Name)
	}
	return nil
}

// addSingletonDependency adds to the spec of a dry run the last job that it would wait for as a singleton.
func (p *Parent) addSingletonDependency(spec *messages.JobSpec) {
	lastID := p.directory.findLastJobWithName(userJobName{spec.Process.User, spec.Name})
	if spec.IsSingleton && lastID != 0 {
		spec.Dependencies = append(spec.Dependencies, messages.Dependency{App: lastID, AcceptsAnyOutcome: true})
	}
}

func (a *App) handleSingletonReleased(m *messages.SingletonReleased, effects *actors.Effects) {
	if a.state.AwaitsSingleton && a.isActive() {
		effects.Record(a, m)
	}
}
