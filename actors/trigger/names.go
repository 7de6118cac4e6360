package trigger

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// findEntry returns the trigger that owner has given shortName, or nil.
func (p *Parent) findEntry(owner messages.UserName, shortName messages.TriggerName) *cachedTrigger {
	if entry := p.entries[shortName]; entry != nil && entry.Owner == owner {
		return entry
	}
	return p.entries[shortName.Qualify(owner)]
}

// nameAllocator assigns cluster-wide names to the drafts of one request.
type nameAllocator struct {
	parent *Parent
	// ownersByName contains the names that the request's earlier drafts have.
	ownersByName map[messages.TriggerName]messages.UserName
}

// assignName returns the name of owner's existing trigger, or else a name that no other user's trigger has.
func (a nameAllocator) assignName(owner messages.UserName, shortName messages.TriggerName) (messages.TriggerName, error) {
	name := shortName
	if entry := a.parent.findEntry(owner, shortName); entry != nil {
		name = entry.Name
	} else if earlierOwner, isAssigned := a.ownersByName[name]; a.parent.entries[name] != nil ||
		isAssigned && earlierOwner != owner {
		name = shortName.Qualify(owner)
	}
	if _, isAssigned := a.ownersByName[name]; isAssigned {
		return name, messages.Invalid("duplicate trigger name %q; rename one trigger", shortName)
	}
	a.ownersByName[name] = owner
	return name, nil
}

// listCandidateNames returns, in ascending order, a superset of the names that m selects.
func (p *Parent) listCandidateNames(m *messages.ListTriggers) (names []messages.TriggerName) {
	switch {
	case m.ShortName == "":
		return p.listNames()
	case m.Owner != "":
		if entry := p.findEntry(m.Owner, m.ShortName); entry != nil {
			names = append(names, entry.Name)
		}
		return names
	case p.entries[m.ShortName] != nil:
		names = append(names, m.ShortName)
	}
	allNames, prefix := p.listNames(), m.ShortName.Qualify("")
	index, _ := slices.BinarySearch(allNames, prefix)
	for ; index < len(allNames) && strings.HasPrefix(string(allNames[index]), string(prefix)); index++ {
		names = append(names, allNames[index])
	}
	return names
}
