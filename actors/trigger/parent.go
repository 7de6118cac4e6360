package trigger

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Parent owns the trigger names, and serves list requests from the views that its children report.
type Parent struct {
	cluster      *actors.Cluster
	entries      map[messages.TriggerName]*cachedTrigger
	countByOwner map[messages.UserName]int
	specUsage    actors.SpecUsage
	// sortedNames caches the names in ascending order. It is nil after a trigger is added or removed.
	sortedNames []messages.TriggerName
	barrier     actors.ReportBarrier[messages.TriggerName]
}

type cachedTrigger struct {
	messages.TriggerIndexEntry
	setName   string
	specBytes int64
	artifacts []messages.ArtifactDigest
	// encodedView is the latest TriggerView in encoded form, which is several times smaller than the struct.
	encodedView []byte
}

func (e *cachedTrigger) setView(view *messages.TriggerView) {
	e.setName, e.encodedView = view.Spec.SetName, messages.Encode(view)
	e.artifacts = messages.ListDigests(view.Spec.Job.Process.Uploads)
}

func (e *cachedTrigger) decodeView() messages.TriggerView {
	view := messages.TriggerView{Spec: messages.TriggerSpec{Name: e.Name}, Owner: e.Owner}
	if e.encodedView == nil {
		view.PauseReason = "the trigger's actor is not responding; see the server's log"
	}
	if err := view.Unmarshal(e.encodedView); err != nil {
		panic(err)
	}
	return view
}

// Apply adds or removes index entries.
func (p *Parent) Apply(record messages.Message) {
	p.sortedNames = nil
	for _, indexEntry := range record.(*messages.TriggerIndex).Entries {
		if oldEntry := p.entries[indexEntry.Name]; oldEntry != nil {
			p.countByOwner[oldEntry.Owner]--
			p.specUsage.Add(oldEntry.Owner, -oldEntry.specBytes)
			delete(p.entries, indexEntry.Name)
		}
		if !indexEntry.IsDeleted {
			p.countByOwner[indexEntry.Owner]++
			p.entries[indexEntry.Name] = &cachedTrigger{TriggerIndexEntry: indexEntry}
		}
	}
}

// Checkpoint returns all index entries.
func (p *Parent) Checkpoint() messages.Message {
	index := &messages.TriggerIndex{Entries: make([]messages.TriggerIndexEntry, 0, len(p.entries))}
	for _, name := range p.listNames() {
		index.Entries = append(index.Entries, p.entries[name].TriggerIndexEntry)
	}
	return index
}

func (p *Parent) listNames() []messages.TriggerName {
	if p.sortedNames == nil {
		p.sortedNames = actors.SortedKeys(p.entries)
	}
	return p.sortedNames
}

// Step handles one message.
func (p *Parent) Step(input actors.Input, effects *actors.Effects) {
	if input.Recipient.IsParent() {
		p.handleMessage(input, effects)
	} else {
		p.handleMissingChild(messages.TriggerName(input.Recipient.Name), input, effects)
	}
	p.barrier.Resume(p, input.Now, effects)
}

func (p *Parent) handleMessage(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		p.barrier.Begin(p.listNames(), input.Now, effects)
		if m.CrashCount > 0 {
			requestReports(p.listNames(), effects)
		}
	case *messages.Wake:
		requestReports(p.barrier.ListOverdue(input.Now, effects), effects)
	case *messages.TriggerView:
		p.barrier.RecordReport(m.Spec.Name)
		if entry := p.entries[m.Spec.Name]; entry != nil {
			p.storeView(entry, m)
		}
	case *messages.TriggerIndexEntry:
		p.removeTrigger(m.Name, effects)
	case *messages.ListTriggers:
		if !p.barrier.Defer(input) {
			effects.Send(input.Sender, p.listTriggers(m))
		}
	case *messages.ArtifactScan:
		if !p.barrier.Defer(input) {
			p.completeArtifactScan(m, effects)
		}
	case *messages.AddTriggers:
		if !p.barrier.Defer(input) {
			effects.Send(input.Sender, p.addTriggers(input.Now, m, effects))
		}
	}
}

func requestReports(names []messages.TriggerName, effects *actors.Effects) {
	for _, name := range names {
		effects.Send(name.Address(), &messages.ReportRequest{})
	}
}

func (p *Parent) removeTrigger(name messages.TriggerName, effects *actors.Effects) {
	p.barrier.RecordReport(name)
	if p.entries[name] != nil {
		effects.Record(p, &messages.TriggerIndex{Entries: []messages.TriggerIndexEntry{{Name: name, IsDeleted: true}}})
	}
}

func (p *Parent) handleMissingChild(name messages.TriggerName, input actors.Input, effects *actors.Effects) {
	switch input.Message.(type) {
	case *messages.ReportRequest:
		// The child's deletion notice was lost. A non-nil encodedView belongs to a newer trigger with the same name.
		if entry := p.entries[name]; entry == nil || entry.encodedView == nil {
			p.removeTrigger(name, effects)
		}
	case userRequest:
		effects.Reply(input.Sender, messages.Fail(messages.CodeNotFound,
			"unknown trigger %.200q; `heddle trigger list` lists the triggers", name))
	}
}

func (p *Parent) listTriggers(m *messages.ListTriggers) *messages.TriggerList {
	names, search, ownerSearch := p.listCandidateNames(m), strings.ToLower(m.Search), strings.ToLower(m.OwnerSearch)
	startIndex, found := slices.BinarySearch(names, m.After)
	if found {
		startIndex++
	}
	list := &messages.TriggerList{}
	for _, name := range names[startIndex:] {
		if m.Limit > 0 && len(list.Triggers) == int(m.Limit) {
			break
		}
		e := p.entries[name]
		isVisible := m.Caller.IsAdmin || m.Caller.User == e.Owner
		matchesOwner := cmp.Or(m.Owner, e.Owner) == e.Owner && messages.ContainsSearch(e.Owner, ownerSearch)
		if isVisible && matchesOwner && messages.ContainsSearch(name.GetShortName(), search) {
			list.Triggers = append(list.Triggers, e.decodeView())
		}
	}
	return list
}

// addTriggers is atomic: it creates no trigger unless every draft is valid.
func (p *Parent) addTriggers(now messages.Time, m *messages.AddTriggers, effects *actors.Effects) messages.Message {
	response := &messages.TriggersAdded{}
	allocator := nameAllocator{p, make(map[messages.TriggerName]messages.UserName, len(m.Drafts))}
	var newDrafts []*messages.TriggerDraft
	for i := range m.Drafts {
		draft := &m.Drafts[i]
		if draft.Owner.User == "" {
			draft.Owner = m.Caller
		}
		name, err := allocator.assignName(draft.Owner.User, draft.Spec.Name)
		if err := cmp.Or(messages.CheckName("trigger", draft.Spec.Name), err); err != nil {
			return messages.AsFailure(err)
		}
		draft.Spec.Name, response.DraftNames = name, append(response.DraftNames, name)
		existingEntry := p.entries[name]
		if existingEntry != nil && m.IdempotencyKey != "" && existingEntry.IdempotencyKey == m.IdempotencyKey {
			continue
		}
		if err := validateDraft(now, m, draft, existingEntry); err != nil {
			return messages.AsFailure(err)
		}
		if existingEntry != nil {
			response.ExistingNames = append(response.ExistingNames, name)
		} else {
			newDrafts = append(newDrafts, draft)
		}
	}
	switch {
	case len(p.entries)+len(newDrafts) > messages.MaxTriggers:
		return messages.Fail(messages.CodeLimit,
			"the cluster would have %d triggers (limit %d); delete unused triggers",
			len(p.entries)+len(newDrafts), messages.MaxTriggers)
	case len(newDrafts) > 0 && !m.Caller.IsAdmin &&
		p.countByOwner[m.Caller.User]+len(newDrafts) > messages.MaxTriggersPerUser:
		return messages.Fail(messages.CodeLimit,
			"user %s would have %d triggers (limit %d per user); delete unused triggers, "+
				"or ask an admin to create them with --as",
			m.Caller.User, p.countByOwner[m.Caller.User]+len(newDrafts), messages.MaxTriggersPerUser)
	}
	if err := p.checkSpecMemory(m.Drafts); err != nil {
		return messages.AsFailure(err)
	}
	if m.SetName != "" {
		response.OtherMemberNames = slices.DeleteFunc(slices.Clone(p.listNames()),
			func(name messages.TriggerName) bool {
				return allocator.ownersByName[name] != "" || p.entries[name].setName != m.SetName
			})
	}
	if !m.DryRun && len(newDrafts) > 0 {
		p.createTriggers(now, m, newDrafts, effects)
	}
	return response
}

func validateDraft(now messages.Time, m *messages.AddTriggers, draft *messages.TriggerDraft, existingEntry *cachedTrigger) error {
	name := draft.Spec.Name.GetShortName()
	var oldTiming messages.Timing
	if existingEntry != nil {
		if !m.MayExist {
			return messages.Fail(messages.CodeConflict,
				"trigger %q already exists; use another name, or change it with `heddle trigger update`", name)
		}
		if err := checkOwner(name, existingEntry.Owner, &m.Caller); err != nil {
			return err
		}
		oldTiming = existingEntry.decodeView().Spec.Timing
	}
	_, err := normalizeSpec(&draft.Spec, &oldTiming, draft.Owner.User, &m.Caller, now)
	if err != nil && len(m.Drafts) > 1 {
		return messages.Invalid("trigger %.200q: %v", name, err)
	}
	return err
}

func (p *Parent) createTriggers(
	now messages.Time, m *messages.AddTriggers, drafts []*messages.TriggerDraft, effects *actors.Effects,
) {
	index := &messages.TriggerIndex{}
	for _, draft := range drafts {
		index.Entries = append(index.Entries, messages.TriggerIndexEntry{Name: draft.Spec.Name, Owner: draft.Owner.User,
			IdempotencyKey: m.IdempotencyKey})
	}
	effects.Record(p, index)
	for _, draft := range drafts {
		var child Trigger
		child.Apply(&messages.TriggerState{
			Settings: messages.TriggerSettings{Spec: draft.Spec, Owner: draft.Owner, CreationTime: now,
				CreatedEpoch: p.cluster.Epoch, Revision: 1, IsPaused: draft.ShouldPause},
			LastAccountedTime: getStartTime(&draft.Spec.Timing, now),
		})
		effects.Create(draft.Spec.Name.Address(), child.Checkpoint())
		child.emitEvent(now, messages.Event{Kind: "trigger_created", RequestingUser: m.Caller.User,
			Message: FormatTiming(&draft.Spec.Timing)}, effects)
		p.storeView(p.entries[draft.Spec.Name], child.buildSummaryView())
	}
}
