package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

// fieldSet contains the child elements of an XML element that have not been consumed, by name.
type fieldSet struct {
	im            *importer
	unreadEntries map[string][]*entry
}

func (im *importer) newFieldSet(elements []*element) fieldSet {
	f := fieldSet{im, map[string][]*entry{}}
	for _, e := range elements {
		f.unreadEntries[e.name] = append(f.unreadEntries[e.name], &e.entry)
	}
	return f
}

// consume removes the fields in names, and returns the last value of the first name that is set, or nil.
func (f fieldSet) consume(names ...string) *entry {
	var selectedEntry *entry
	for _, name := range names {
		for _, e := range slices.Backward(f.unreadEntries[name]) {
			selectedEntry = cmp.Or(selectedEntry, e)
			if e.trimText() != selectedEntry.trimText() {
				f.im.dropSetting(e, "overridden by %s on line %d", selectedEntry.name, selectedEntry.line)
			}
		}
		delete(f.unreadEntries, name)
	}
	return selectedEntry
}

func (f fieldSet) dropUnread() {
	for name, entries := range f.unreadEntries {
		reason := "YARN does not recognise this element here either"
		switch {
		case strings.Contains(strings.ToLower(name), "reservation"):
			reason = reasonNoAdvanceReservations
		case name == "maxContainerAllocation":
			reason = reasonGlobalMaxAllocation
		case strings.HasSuffix(name, "Maps") || strings.HasSuffix(name, "Reduces"):
			reason = "this is a Hadoop 1 slot count, which YARN also ignores"
		}
		for _, e := range entries {
			f.im.dropSetting(e, "%s", reason)
		}
	}
}

// splitElements separates the elements whose name is in names from the others.
func splitElements(elements []*element, names ...string) (matchingElements, otherElements []*element) {
	for _, e := range elements {
		if slices.Contains(names, e.name) {
			matchingElements = append(matchingElements, e)
		} else {
			otherElements = append(otherElements, e)
		}
	}
	return matchingElements, otherElements
}

// fairImporter converts an allocation file. Its defaults apply to each queue that omits a setting, regardless of
// the parent's value.
type fairImporter struct {
	*importer
	defaultOrder messages.Order
	defaultMax   messages.Amount
	maxApps      int32
	masterShare  float64
	// childMax is each queue's maxChildResources.
	childMax map[messages.QueuePath]*entry
}

func (im *importer) importFair(allocations *element) {
	im.importCommonSettings(fairScheduler)
	im.importFairSiteSettings()
	queues, otherElements := splitElements(allocations.children, "queue", "pool")
	users, otherElements := splitElements(otherElements, "user")
	policies, otherElements := splitElements(otherElements, "queuePlacementPolicy")
	topLevelFields := im.newFieldSet(otherElements)

	maxDefault, appsDefault := topLevelFields.consume("queueMaxResourcesDefault"), topLevelFields.consume("queueMaxAppsDefault")
	f := &fairImporter{
		importer: im, childMax: map[messages.QueuePath]*entry{},
		defaultMax:  im.normalizeMax(maxDefault, im.parseFairAmount(maxDefault)),
		maxApps:     im.parseLimit(appsDefault, messages.Unlimited),
		masterShare: im.parseFraction(topLevelFields.consume("queueMaxAMShareDefault"), 0.5, messages.Unlimited),
	}
	order := topLevelFields.consume("defaultQueueSchedulingPolicy", "defaultQueueSchedulingMode")
	f.defaultOrder = f.parseOrder(order, messages.OrderFair)
	if f.defaultOrder == messages.OrderFIFO {
		im.recordError(order, "fifo cannot be the default policy, because it applies only to leaf queues; "+
			"set it on each leaf queue")
	}
	inheritedSettings := messages.NewQueue("")
	inheritedSettings.Order = messages.OrderDRF
	inheritedSettings.IgnorePriority, inheritedSettings.HasSizeBasedWeight = true,
		im.parseBool(im.getProperty(fairPrefix+"sizebasedweight"), false)
	inheritedSettings.MinTimeout = im.parseDuration(topLevelFields.consume("defaultMinSharePreemptionTimeout"),
		time.Second, messages.Never)
	inheritedSettings.ShareTimeout = im.parseDuration(topLevelFields.consume("defaultFairSharePreemptionTimeout",
		"fairSharePreemptionTimeout"), time.Second, messages.Never)
	inheritedSettings.ShareThreshold = im.parseFraction(topLevelFields.consume("defaultFairSharePreemptionThreshold"),
		0.5, 0)
	im.config.UserMaxRunningApps = im.parseLimit(topLevelFields.consume("userMaxAppsDefault"), messages.Unlimited)
	topLevelFields.dropUnread()

	f.importUsers(users)
	f.importQueue(&inheritedSettings, messages.RootQueue, f.findRootElement(queues))
	if im.err != nil {
		return
	}
	if limit := im.config.Queues[0].MaxRunningApps; limit >= 0 && limit == f.maxApps {
		im.addNote(appsDefault, "as in YARN, this default also limits the root queue, and so the whole cluster")
	}
	f.importPlacementPolicy(policies)
	f.importMasterPreemption()
}

func (im *importer) importFairSiteSettings() {
	c := im.config
	getSiteProperty := func(key string) *entry { return im.getProperty(fairPrefix + key) }
	c.Allocation.Step = im.parseAllocationSize("increment-allocation", messages.Resources{Mem: messages.GiB, CPU: messages.Core})
	multiplier := im.parseNumberInRange(im.getProperty("yarn.scheduler.reservation-threshold.increment-multiple"), 2, 0, 1e6)
	c.Reservations.MinSize = c.Allocation.Step.Map(func(n int64) int64 {
		return int64(min(float64(n)*multiplier, messages.MaxAmount))
	})
	c.Reservations.NodeFraction = im.parseFraction(getSiteProperty("reservable-nodes"), 0.05, 0)

	locality := &c.Locality
	if im.parseBool(getSiteProperty("continuous-scheduling-enabled"), false) {
		locality.HostDelay = im.parseDuration(getSiteProperty("locality-delay-node-ms"), time.Millisecond, config.NoWait)
		locality.RackDelay = im.parseDuration(getSiteProperty("locality-delay-rack-ms"), time.Millisecond, config.NoWait)
	} else {
		locality.Mode = messages.LocalityByOpportunities
		locality.HostThreshold = im.parseFraction(getSiteProperty("locality.threshold.node"), -1, config.NoWait)
		locality.RackThreshold = im.parseFraction(getSiteProperty("locality.threshold.rack"), -1, config.NoWait)
	}

	p := &c.Preemption
	p.IsEnabled = im.parseBool(getSiteProperty("preemption"), false)
	p.UtilizationThreshold = im.parseFraction(getSiteProperty("preemption.cluster-utilization-threshold"), 0.8, 0)
	p.GracePeriod = im.parseFiniteDuration(getSiteProperty("waitTimeBeforeKill"), time.Millisecond, 15*time.Second)
	p.RecheckInterval = im.parseFiniteDuration(getSiteProperty("waitTimeBeforeNextStarvationCheck"), time.Millisecond,
		10*time.Second)
	p.Interval = max(time.Millisecond, im.parseFiniteDuration(getSiteProperty("update-interval-ms"), time.Millisecond, 500*time.Millisecond))
	im.markHandled(fairPrefix + "allocation.file") // This property names the file being imported.
}

func getNameAttribute(e *element) string {
	name, _ := e.getAttribute("name")
	return strings.TrimSpace(name)
}

// findRootElement returns the element of the root queue, or an implicit root element if the file omits it.
func (f *fairImporter) findRootElement(queues []*element) *element {
	for _, e := range queues {
		if strings.EqualFold(getNameAttribute(e), string(messages.RootQueue)) {
			if len(queues) > 1 {
				f.recordError(&e.entry, "the root queue has %d sibling queues; nest them in the root queue",
					len(queues)-1)
			}
			return e
		}
	}
	return &element{children: queues}
}

func (f *fairImporter) importUsers(elements []*element) {
	seenNames := map[string]bool{}
	for _, e := range slices.Backward(elements) {
		userFields := f.newFieldSet(e.children)
		if limit := userFields.consume("maxRunningApps", "maxRunningJobs"); limit != nil && seenNames[getNameAttribute(e)] {
			f.dropSetting(limit, "this user's limit is set again, and the last value applies")
		} else if limit != nil {
			seenNames[getNameAttribute(e)] = true
			f.setUserLimit(&e.entry, getNameAttribute(e), f.parseLimit(f.noteLegacyLimit(limit), messages.Unlimited))
		}
		userFields.dropUnread()
	}
	slices.Reverse(f.config.Users)
}

// noteLegacyLimit adds a note if limit has the Hadoop 1 name, which YARN no longer reads. It returns limit.
func (f *fairImporter) noteLegacyLimit(limit *entry) *entry {
	if limit != nil && limit.name == "maxRunningJobs" {
		f.addNote(limit, "YARN ignores this name from Hadoop 1; it is imported as maxRunningApps")
	}
	return limit
}

func (f *fairImporter) parseOrder(e *entry, fallback messages.Order) messages.Order {
	if e == nil {
		return fallback
	}
	switch strings.ToLower(getSimpleClassName(e)) {
	case "fair", "fairsharepolicy":
		return messages.OrderFair
	case "drf", "dominantresourcefairnesspolicy":
		return messages.OrderDRF
	case "fifo", "fifopolicy":
		return messages.OrderFIFO
	}
	f.dropSetting(e, "the policy %.80q is not one of fair, drf and fifo; %s is used", e.trimText(), fallback)
	return fallback
}

// newDefaultQueue returns the queue at path with default settings.
func (f *fairImporter) newDefaultQueue(parent *messages.Queue, path messages.QueuePath) messages.Queue {
	q := config.Inherit(parent, path)
	q.MaxRunningApps, q.MasterShare = f.maxApps, f.masterShare
	if parent.Order != messages.OrderFair {
		q.Order = f.defaultOrder
	}
	if path != messages.RootQueue {
		q.Max = f.defaultMax
	}
	return q
}

func (f *fairImporter) importQueue(parent *messages.Queue, path messages.QueuePath, e *element) {
	children, otherElements := splitElements(e.children, "queue", "pool")
	queueFields := f.newFieldSet(otherElements)
	q := f.newDefaultQueue(parent, path)
	kind, _ := e.getAttribute("type")
	q.IsParent = len(children) > 0 || strings.EqualFold(kind, "parent") || path == messages.RootQueue

	order := queueFields.consume("schedulingPolicy", "schedulingMode")
	switch requestedOrder := f.parseOrder(order, q.Order); {
	case requestedOrder == messages.OrderFIFO && q.IsParent:
		f.dropSetting(order, "fifo orders only jobs, and YARN also rejects it on a parent queue; %s is used", q.Order)
	case requestedOrder == messages.OrderDRF && parent.Order == messages.OrderFair:
		f.dropSetting(order, "a drf queue cannot have a fair parent, which YARN also rejects; set its ancestors to drf to keep it")
	default:
		q.Order = requestedOrder
	}
	f.importShareSettings(&q, queueFields)
	q.MaxRunningApps = f.parseLimit(f.noteLegacyLimit(queueFields.consume("maxRunningApps", "maxRunningJobs")), q.MaxRunningApps)
	if share := queueFields.consume("maxAMShare"); share != nil && q.IsParent {
		f.dropSetting(share, reasonLeafOnly)
	} else {
		q.MasterShare = f.parseFraction(share, q.MasterShare, messages.Unlimited)
	}
	q.MinTimeout = f.parseDuration(queueFields.consume("minSharePreemptionTimeout"), time.Second, q.MinTimeout)
	q.ShareTimeout = f.parseDuration(queueFields.consume("fairSharePreemptionTimeout"), time.Second, q.ShareTimeout)
	q.ShareThreshold = f.parseFraction(queueFields.consume("fairSharePreemptionThreshold"), q.ShareThreshold, 0)
	q.IsPreemptible = f.parseBool(queueFields.consume("allowPreemptionFrom"), true) && q.IsPreemptible
	f.setAccess(&q, queueFields.consume("aclSubmitApps"), queueFields.consume("aclAdministerApps"))
	f.childMax[path] = queueFields.consume("maxChildResources")
	queueFields.dropUnread()
	f.declareQueue(q)

	for _, child := range mergeDuplicateQueues(children) {
		if path := f.buildChildPath(&child.entry, path, getNameAttribute(child)); f.err == nil {
			f.importQueue(&q, path, child)
		}
	}
}

func (f *fairImporter) importShareSettings(q *messages.Queue, queueFields fieldSet) {
	weight, minimum, maximum := queueFields.consume("weight"), queueFields.consume("minResources"), queueFields.consume("maxResources")
	if maximum != nil {
		q.Max = f.normalizeMax(maximum, f.parseFairAmount(maximum))
	}
	if q.Path == messages.RootQueue {
		// The root queue has no siblings, so its weight and minimum have no effect.
		if len(q.Max.Bounds) > 0 {
			f.dropSetting(maximum, "the root queue is always the whole cluster; add a common parent queue with this max")
		}
		q.Max = messages.Amount{}
		return
	}
	q.Weight, q.Min = f.parseNumberInRange(weight, 1, 0, config.MaxWeight), normalizeMin(f.parseFairAmount(minimum))
	q.Max = f.raiseMaxToMin(minimum, q.Max, q.Min)
}

// mergeDuplicateQueues merges the elements that declare the same queue, as YARN does.
func mergeDuplicateQueues(elements []*element) []*element {
	var mergedElements []*element
	queuesByName := map[string]*element{}
	for _, e := range elements {
		if firstElement := queuesByName[getNameAttribute(e)]; firstElement != nil {
			firstElement.children, firstElement.attributes = append(firstElement.children, e.children...),
				append(firstElement.attributes, e.attributes...)
		} else {
			mergedElements, queuesByName[getNameAttribute(e)] = append(mergedElements, e), e
		}
	}
	return mergedElements
}
