package rpc

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// anyLocation is the resource name of the row with an ask's total count.
	anyLocation = "*"
	// launchTimeout is YARN's default for the expiry of an allocated container.
	launchTimeout = 10 * time.Minute
	// An ask's key is its priority, followed by keySlotBits bits that distinguish the request ids of that priority.
	// Both schedulers therefore serve lower priority numbers first.
	keySlotBits = 11
	maxPriority = 1<<(31-keySlotBits) - 1
)

func getKeyPriority(key messages.AskKey) messages.Priority {
	return messages.Priority(max(0, key) >> keySlotBits)
}

// askID is the identity of an ask in YARN.
type askID struct {
	priority  messages.Priority
	requestID int64
}

// askEditor applies the rows of an allocate request to a master's asks. A master sends only the rows that changed: one
// for each host and rack, and one for the total.
type askEditor struct {
	nodes *nodeDirectory
	// defaultPartition applies to a row without a node label. Empty means the job's partition.
	defaultPartition messages.Partition
	asks             map[askID]*askDraft
	usedKeys         map[messages.AskKey]bool
}

// askDraft is an ask whose preferences are indexed by name.
type askDraft struct {
	messages.WorkerAsk
	hosts, racks map[string]messages.LocalityPreference
	isChanged    bool
}

func newAskEditor(currentAsks []messages.WorkerAsk, nodes *nodeDirectory, partition messages.Partition) *askEditor {
	e := &askEditor{
		nodes: nodes, defaultPartition: partition, asks: map[askID]*askDraft{}, usedKeys: map[messages.AskKey]bool{},
	}
	for _, ask := range currentAsks {
		ask.Ask.Partition = cmp.Or(ask.Ask.Partition, messages.DefaultPartitionName)
		e.addDraft(ask)
	}
	return e
}

func (e *askEditor) addDraft(ask messages.WorkerAsk) *askDraft {
	draft := &askDraft{WorkerAsk: ask, hosts: indexPreferences(ask.Ask.Hosts), racks: indexPreferences(ask.Ask.Racks)}
	e.asks[askID{getKeyPriority(ask.Ask.Key), ask.RequestID}], e.usedKeys[ask.Ask.Key] = draft, true
	return draft
}

func indexPreferences(preferences []messages.LocalityPreference) map[string]messages.LocalityPreference {
	preferencesByName := make(map[string]messages.LocalityPreference, len(preferences))
	for _, preference := range preferences {
		preferencesByName[preference.Name] = preference
	}
	return preferencesByName
}

// ensureDraft returns the ask with id, which it creates if necessary.
func (e *askEditor) ensureDraft(id askID) (*askDraft, error) {
	if draft := e.asks[id]; draft != nil {
		return draft, nil
	}
	if id.priority < 0 || id.priority > maxPriority {
		return nil, newInvalidRequest("the request's priority is %d; it must be between 0 and %d", id.priority, maxPriority)
	}
	if len(e.asks) >= messages.MaxAsks {
		return nil, newInvalidRequest("the master has more than %d combinations of priority and request id; "+
			"use one request id for containers of one size", messages.MaxAsks)
	}
	key := messages.AskKey(id.priority) << keySlotBits
	for e.usedKeys[key] {
		key++
	}
	return e.addDraft(messages.WorkerAsk{
		Ask: messages.Ask{Key: key, Partition: e.defaultPartition}, RequestID: id.requestID, LaunchTimeout: launchTimeout,
	}), nil
}

func newInvalidRequest(format string, args ...any) error {
	return ipc.NewException(classInvalidRequest, format, args...)
}

func (e *askEditor) applyRow(row *schema.ResourceRequest) error {
	execution := row.GetExecutionType()
	if execution.GetExecutionType() == schema.ExecutionType_OPPORTUNISTIC && execution.GetIsEnforced() {
		return newInvalidRequest("Heddle does not support OPPORTUNISTIC containers; request GUARANTEED ones")
	}
	draft, err := e.ensureDraft(askID{messages.Priority(row.GetPriority().GetValue()), row.GetRequestId()})
	if err != nil {
		return err
	}
	draft.isChanged = true
	draft.Ask.Size, err = spec.BuildResources(parseResource(row.Capability))
	if err != nil {
		return newInvalidRequest("invalid container size: %v", err)
	}
	location, count := row.GetResourceName(), max(0, row.GetContainerCount())
	switch {
	case location == anyLocation:
		draft.Ask.ContainerCount, draft.Ask.IsStrict = count, !row.GetRelaxLocality()
		draft.Ask.Partition = cmp.Or(messages.Partition(strings.TrimSpace(row.GetNodeLabel())), e.defaultPartition)
	case isRackPath(location):
		// A master without a topology script puts every host in /default-rack, which then matches no named rack.
		if rack, isKnown := e.nodes.racksByPath[location]; isKnown {
			draft.racks[string(rack)] = messages.LocalityPreference{
				Name: string(rack), ContainerCount: count, IsStrict: !row.GetRelaxLocality(),
			}
		}
	default:
		for _, node := range e.nodes.findNodes(location) {
			draft.hosts[string(node)] = messages.LocalityPreference{Name: string(node), ContainerCount: count}
		}
	}
	return nil
}

// listUpdates returns the changed asks, and a withdrawal of each other ask that is satisfied.
func (e *askEditor) listUpdates() []messages.WorkerAsk {
	var updates []messages.WorkerAsk
	for _, draft := range e.asks {
		switch ask := &draft.Ask; {
		case draft.isChanged:
			ask.Hosts, ask.Racks = listPendingPreferences(draft.hosts), listPendingPreferences(draft.racks)
			ask.IsStrict = ask.IsStrict && ask.ContainerCount > 0
			ask.ImplyRacks = !ask.IsStrict && len(ask.Racks) == 0
			updates = append(updates, draft.WorkerAsk)
		case ask.ContainerCount == 0 && draft.IsDeferred():
			updates = append(updates, messages.WorkerAsk{Ask: messages.Ask{Key: ask.Key}})
		}
	}
	slices.SortFunc(updates, func(a, b messages.WorkerAsk) int { return cmp.Compare(a.Ask.Key, b.Ask.Key) })
	return updates
}

func listPendingPreferences(
	preferencesByName map[string]messages.LocalityPreference,
) (pendingPreferences []messages.LocalityPreference) {
	for _, name := range slices.Sorted(maps.Keys(preferencesByName)) {
		if preferencesByName[name].ContainerCount > 0 {
			pendingPreferences = append(pendingPreferences, preferencesByName[name])
		}
	}
	return pendingPreferences
}

// updateBlacklist returns currentBlacklist with the additions and removals of request.
func updateBlacklist(
	currentBlacklist []messages.NodeName, request *schema.BlacklistRequest, nodes *nodeDirectory,
) []messages.NodeName {
	blacklist := map[messages.NodeName]bool{}
	for _, node := range currentBlacklist {
		blacklist[node] = true
	}
	for _, location := range slices.Compact(slices.Sorted(slices.Values(request.GetAdditions()))) {
		for _, node := range nodes.findNodes(location) {
			blacklist[node] = true
		}
	}
	for _, location := range slices.Compact(slices.Sorted(slices.Values(request.GetRemovals()))) {
		for _, node := range nodes.findNodes(location) {
			delete(blacklist, node)
		}
	}
	return slices.Sorted(maps.Keys(blacklist))
}
