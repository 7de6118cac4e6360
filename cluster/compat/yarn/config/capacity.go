package config

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	labelsKey         = "accessible-node-labels"
	userSettingsInfix = ".user-settings."
	maxLabels         = 100
	parallelSuffix    = "max-parallel-apps"
)

// capacityImporter converts the properties of the Capacity Scheduler.
type capacityImporter struct {
	*importer
	// partitions contains the default partition and every node label that the file names.
	partitions []messages.Partition
	// weightedUsers maps a queue's key prefix to the users that have a weight in that queue.
	weightedUsers map[string][]string
}

// keyPrefixes are the property name prefixes of a queue's settings, in order of precedence.
type keyPrefixes []string

func (c *capacityImporter) getQueueSetting(prefixes keyPrefixes, setting string) *entry {
	names := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		names[i] = prefix + "." + setting
	}
	return c.getProperty(names...)
}

func (c *capacityImporter) getGlobalSetting(setting string) *entry {
	return c.getProperty(capacityPrefix + setting)
}

func getKeyPrefixes(path messages.QueuePath) keyPrefixes {
	return keyPrefixes{capacityPrefix + string(path)}
}

func (im *importer) importCapacity() {
	im.importCommonSettings(capacityScheduler)
	c := &capacityImporter{importer: im, partitions: []messages.Partition{""}, weightedUsers: map[string][]string{}}
	c.importClusterSettings()
	c.scanProperties()

	inheritedSettings := messages.NewQueue("")
	inheritedSettings.Order = messages.OrderCapacity
	inheritedSettings.MasterShare = c.parseFraction(c.getGlobalSetting("maximum-am-resource-percent"), 0.1,
		messages.Unlimited)
	inheritedSettings.UserLimit = &messages.UserLimit{MinPercent: 100, Factor: 1}
	inheritedSettings.UserLimit = c.parseUserLimit(keyPrefixes{strings.TrimSuffix(capacityPrefix, ".")},
		inheritedSettings.UserLimit)
	root := &capacityQueue{
		Queue: config.Inherit(&inheritedSettings, messages.RootQueue), prefixes: getKeyPrefixes(messages.RootQueue),
		shares: map[messages.Partition]float64{},
	}
	for _, partition := range c.partitions {
		// The root queue always has 100% of every partition, regardless of the file.
		root.shares[partition] = 1
		c.markHandled(root.prefixes[0] + "." + buildLabelKey(partition, "capacity"))
		c.markHandled(root.prefixes[0] + "." + buildLabelKey(partition, "maximum-capacity"))
	}
	c.markHandled(root.prefixes[0] + "." + labelsKey)
	c.importQueue(root)
	if c.err == nil {
		c.importMappings()
	}
	if len(c.partitions) > 1 {
		c.addNote(nil, "labels become partitions, which are exclusive; these files do not record label exclusivity, "+
			"so add partitions: {NAME: {shared: true}} for each non-exclusive label")
	}
}

func (c *capacityImporter) importClusterSettings() {
	cluster := c.config
	cluster.Calculator = messages.ByMemory
	if e := c.getGlobalSetting("resource-calculator"); e != nil {
		switch getSimpleClassName(e) {
		case "DominantResourceCalculator":
			cluster.Calculator = messages.ByDominant
		case "DefaultResourceCalculator":
		default:
			c.dropSetting(e, "Heddle cannot load a Java class; the memory calculator is used")
		}
	}
	cluster.Locality.Mode = messages.LocalityByCapacity
	cluster.Locality.NodeDelay = c.parseLocalityDelay(c.getGlobalSetting("node-locality-delay"), 40)
	cluster.Locality.RackExtraDelay = c.parseLocalityDelay(c.getGlobalSetting("rack-locality-additional-delay"), -1)
	cluster.Locality.UsesFullReset = c.parseBool(c.getGlobalSetting("rack-locality-full-reset"), true)
	cluster.Reservations.Mode = messages.ReserveCapacity
	cluster.Reservations.ContinueLooking = c.parseBool(c.getGlobalSetting("reservations-continue-look-all-nodes"), true)
	cluster.MaxPriority = messages.Priority(c.parseNumberInRange(c.getProperty("yarn.cluster.max-application-priority"),
		0, 0, math.MaxInt32))
	cluster.UserMaxRunningApps = c.parseLimit(c.getGlobalSetting("user."+parallelSuffix), messages.Unlimited)
	c.markHandled(capacityPrefix + "legacy-queue-mode.enabled") // Both modes' capacity formats are parsed.

	p := &cluster.Preemption
	getMonitorProperty := func(key string) *entry { return c.getProperty(monitorPrefix + key) }
	p.Mode, p.IsEnabled = messages.PreemptByIdeal,
		c.parseBool(c.getProperty("yarn.resourcemanager.scheduler.monitor.enable"), false)
	if policies := c.getProperty("yarn.resourcemanager.scheduler.monitor.policies"); policies != nil {
		p.IsEnabled = p.IsEnabled && strings.Contains(policies.valueText, "ProportionalCapacityPreemptionPolicy")
	}
	p.IsObserveOnly = c.parseBool(getMonitorProperty("observe_only"), false)
	p.Interval = max(time.Millisecond, c.parseFiniteDuration(getMonitorProperty("monitoring_interval"), time.Millisecond, 3*time.Second))
	p.GracePeriod = c.parseFiniteDuration(getMonitorProperty("max_wait_before_kill"), time.Millisecond, 15*time.Second)
	p.RoundFraction = c.parseFraction(getMonitorProperty("total_preemption_per_round"), 0.1, 0)
	p.DeadZone = c.parseNumberInRange(getMonitorProperty("max_ignored_over_capacity"), 0.1, 0, config.MaxWeight)
	p.TerminationFactor = c.parseFraction(getMonitorProperty("natural_termination_factor"), 0.2, 0)
}

func (c *capacityImporter) parseLocalityDelay(e *entry, fallback int64) int32 {
	return int32(min(max(c.parseInteger(e, fallback), -1), math.MaxInt32))
}

// scanProperties finds the settings whose keys contain a node label or a user name.
func (c *capacityImporter) scanProperties() {
	addLabel := func(origin *entry, label string) {
		partition := messages.Partition(label)
		switch {
		case label == "*" || slices.Contains(c.partitions, partition):
		case len(c.partitions) > maxLabels:
			c.recordError(origin, "node label %.80q exceeds the limit of %d node labels", label, maxLabels)
		case c.checkName(origin, "partition", label):
			c.partitions = append(c.partitions, partition)
		}
	}
	for _, name := range c.propertyNames {
		remainder, isCapacityKey := strings.CutPrefix(name, capacityPrefix)
		if !isCapacityKey || c.err != nil {
			continue
		}
		if prefix, user, found := strings.Cut(name, userSettingsInfix); found && strings.HasSuffix(user, ".weight") {
			c.weightedUsers[prefix] = append(c.weightedUsers[prefix], strings.TrimSuffix(user, ".weight"))
		}
		if user, found := strings.CutPrefix(remainder, "user."); found && strings.HasSuffix(user, "."+parallelSuffix) {
			c.setUserLimit(c.getProperty(name), strings.TrimSuffix(user, "."+parallelSuffix),
				c.parseLimit(c.getProperty(name), messages.Unlimited))
		}
		origin := &c.properties[name].entry
		if _, suffix, found := strings.Cut(remainder, "."+labelsKey); found && suffix == "" {
			for _, label := range splitList(getReferencePattern().ReplaceAllString(origin.valueText, "")) {
				addLabel(origin, label)
			}
		} else if label, _, _ := strings.Cut(strings.TrimPrefix(suffix, "."), "."); found && hasLabelCapacity(origin) {
			addLabel(origin, label)
		}
	}
}

// hasLabelCapacity reports whether e sets a label's capacity.
// It excludes the -1 that Ambari sets for a label named "default".
func hasLabelCapacity(e *entry) bool {
	return strings.HasSuffix(e.name, "capacity") && e.trimText() != "-1"
}

func buildLabelKey(partition messages.Partition, setting string) string {
	if partition == "" {
		return setting
	}
	return labelsKey + "." + string(partition) + "." + setting
}

type capacityQueue struct {
	messages.Queue
	prefixes keyPrefixes
	// shares maps each partition to the queue's guaranteed fraction of it.
	shares map[messages.Partition]float64
}

// newChild returns the queue at path, with only the settings that divideCapacity requires.
func (c *capacityImporter) newChild(parent *capacityQueue, path messages.QueuePath, prefixes keyPrefixes) *capacityQueue {
	q := &capacityQueue{Queue: config.Inherit(&parent.Queue, path), prefixes: prefixes, shares: map[messages.Partition]float64{}}
	if labels := c.getQueueSetting(prefixes, labelsKey); labels != nil {
		q.AccessiblePartitions = nil
		for _, label := range splitList(labels.valueText) {
			if label == "*" || c.checkName(labels, "partition", label) {
				q.AccessiblePartitions = append(q.AccessiblePartitions, messages.Partition(label))
			}
		}
		if !q.MayUse(q.DefaultPartition) {
			q.DefaultPartition = ""
		}
	}
	q.Priority = messages.Priority(c.parseNumberInRange(c.getQueueSetting(prefixes, "priority"), 0, math.MinInt32, math.MaxInt32))
	return q
}

func (c *capacityImporter) importQueue(q *capacityQueue) {
	list := cmp.Or(c.getQueueSetting(q.prefixes, "queues"), &entry{})
	names := splitList(list.valueText)
	templateKeys, isFlexible := c.getTemplatePrefixes(q)
	q.IsParent = len(names) > 0 || templateKeys != nil
	if len(names) > config.MaxQueues || !q.IsParent && q.Path == messages.RootQueue {
		c.recordError(list, "the value lists %d queues; expected from 1 to %d", len(names), config.MaxQueues)
		return
	}
	c.importQueueSettings(q)

	var children []*capacityQueue
	for _, name := range names {
		path := c.buildChildPath(list, q.Path, name)
		children = append(children, c.newChild(q, path, getKeyPrefixes(path)))
	}
	var template *capacityQueue
	if templateKeys != nil {
		template = c.newChild(q, "", templateKeys)
	}
	for _, partition := range c.partitions {
		c.divideCapacity(q, partition, children, template, isFlexible)
	}
	if template != nil {
		if isFlexible {
			template.MasterShare = 1
			template.UserLimit = &messages.UserLimit{
				MinPercent: q.UserLimit.MinPercent, Factor: messages.Unlimited, Weights: q.UserLimit.Weights,
			}
		}
		c.importQueueSettings(template)
		q.Template = &template.Queue
	}
	c.declareQueue(q.Queue)
	for _, child := range children {
		c.buildChildPath(list, q.Path, child.Path.Name()) // Recheck the limits: earlier siblings added queues.
		if c.err == nil {
			c.importQueue(child)
		}
	}
}

// getTemplatePrefixes returns the key prefixes for auto-created children of q, or nil if auto-creation is off.
// isFlexible reports whether q uses auto-queue-creation-v2.
func (c *capacityImporter) getTemplatePrefixes(q *capacityQueue) (prefixes keyPrefixes, isFlexible bool) {
	const v2 = ".auto-queue-creation-v2"
	isManaged := c.parseBool(c.getQueueSetting(q.prefixes, "auto-create-child-queue.enabled"), false)
	switch {
	case c.parseBool(c.getQueueSetting(q.prefixes, v2[1:]+".enabled"), false):
		for _, prefix := range []string{q.prefixes[0], capacityPrefix + string(q.Path.Parent()) + ".*"} {
			prefixes = append(prefixes, prefix+v2+".leaf-template", prefix+v2+".template")
		}
		return prefixes, true
	case isManaged:
		return keyPrefixes{q.prefixes[0] + ".leaf-queue-template"}, false
	}
	return nil, false
}

func (c *capacityImporter) importQueueSettings(q *capacityQueue) {
	getSetting := func(setting string) *entry { return c.getQueueSetting(q.prefixes, setting) }
	c.setAccess(&q.Queue, getSetting("acl_submit_applications"), getSetting("acl_administer_queue"))
	q.MaxRunningApps = c.parseLimit(getSetting(parallelSuffix), c.parseLimit(c.getGlobalSetting(parallelSuffix), messages.Unlimited))
	q.IsPreemptible = !c.parseBool(getSetting("disable_preemption"), !q.IsPreemptible)
	if state := getSetting("state"); state != nil {
		stateName := strings.ToUpper(state.trimText())
		q.IsClosed = stateName != "RUNNING"
		if q.IsClosed && stateName != "STOPPED" && stateName != "DRAINING" {
			c.recordError(state, "%.80q is neither RUNNING nor STOPPED", state.trimText())
		}
	}
	if label := getSetting("default-node-label-expression"); label != nil {
		partition := messages.Partition(label.trimText())
		if messages.CheckPartition(partition) == nil && q.MayUse(partition) {
			q.DefaultPartition = partition
		} else {
			c.dropSetting(label, "%.80q is not a single label to which the queue has access", partition)
		}
	}
	if priorities := getSetting("acl_application_max_priority"); priorities != nil && priorities.trimText() != "*" {
		c.dropSetting(priorities, reasonGlobalMaxPriority)
	}
	q.MaxTimeout = c.parseLifetime(getSetting("maximum-application-lifetime"), q.MaxTimeout)
	q.DefaultTimeout = c.parseLifetime(getSetting("default-application-lifetime"), q.DefaultTimeout)
	if q.MaxTimeout > 0 {
		q.DefaultTimeout = min(q.DefaultTimeout, q.MaxTimeout)
	}
	q.UserLimit = c.mergeUserWeights(q)
	c.importOrderingPolicy(q)
	if !q.IsParent {
		q.MasterShare = c.parseFraction(getSetting("maximum-am-resource-percent"), q.MasterShare, messages.Unlimited)
		q.UserLimit = c.parseUserLimit(q.prefixes, q.UserLimit)
		c.setAppLimits(q)
	}
}

// parseLifetime parses e as seconds. A negative value selects inheritedLifetime, and 0 means no limit.
func (c *capacityImporter) parseLifetime(e *entry, inheritedLifetime time.Duration) time.Duration {
	if d := c.parseDuration(e, time.Second, inheritedLifetime); d != messages.Never {
		return d
	}
	return 0
}

func (c *capacityImporter) importOrderingPolicy(q *capacityQueue) {
	e := c.getQueueSetting(q.prefixes, "ordering-policy")
	if e == nil {
		return
	}
	switch name := strings.ToLower(getSimpleClassName(e)); {
	case q.IsParent && (name == "utilization" || name == "priority-utilization"):
		q.UsesPriorityUtilization = name != "utilization"
	case !q.IsParent && (name == "fifo" || name == "fifoorderingpolicy"):
	case !q.IsParent && (name == "fair" || name == "fairorderingpolicy"):
		q.Order, q.IgnorePriority = messages.OrderFair, true
		q.HasSizeBasedWeight = c.parseBool(c.getQueueSetting(q.prefixes,
			"ordering-policy.fair.enable-size-based-weight"), false)
	default:
		c.dropSetting(e, "%.80q is not a known ordering policy for this kind of queue; the default order is used", e.trimText())
	}
}

func (c *capacityImporter) parseUserLimit(prefixes keyPrefixes, inheritedLimit *messages.UserLimit) *messages.UserLimit {
	limit := *inheritedLimit
	limit.MinPercent = c.parseNumberInRange(c.getQueueSetting(prefixes, "minimum-user-limit-percent"), limit.MinPercent, 0, 100)
	limit.Factor = c.parseNumberInRange(c.getQueueSetting(prefixes, "user-limit-factor"), limit.Factor, -1, config.MaxWeight)
	if limit.Factor < 0 {
		limit.Factor = messages.Unlimited
	}
	return &limit
}

// mergeUserWeights returns the user limit of q, with the user weights of q merged into the inherited weights.
func (c *capacityImporter) mergeUserWeights(q *capacityQueue) *messages.UserLimit {
	const maxWeightedUsers = 1000
	limit := *q.UserLimit
	for _, prefix := range slices.Backward(q.prefixes) {
		for _, user := range c.weightedUsers[prefix] {
			e := c.getProperty(prefix + userSettingsInfix + user + ".weight")
			if len(limit.Weights) == maxWeightedUsers {
				c.recordError(e, "the queue exceeds the limit of %d weighted users", maxWeightedUsers)
			} else if c.checkName(e, "user", user) {
				name := messages.UserName(user)
				limit.Weights = slices.DeleteFunc(slices.Clone(limit.Weights), func(w messages.UserWeight) bool {
					return w.User == name
				})
				limit.Weights = append(limit.Weights,
					messages.UserWeight{User: name, Weight: c.parseNumberInRange(e, 1, 0, config.MaxWeight)})
			}
		}
	}
	return &limit
}

// setAppLimits sets q.MaxApps from the queue's own limit, or else from its share of the cluster's limit.
func (c *capacityImporter) setAppLimits(q *capacityQueue) {
	share := 0.0
	for _, fraction := range q.shares {
		share = max(share, fraction)
	}
	total := c.parseLimit(c.getGlobalSetting("maximum-applications"), 10_000)
	perQueueLimit := c.parseLimit(c.getGlobalSetting("global-queue-max-application"), messages.Unlimited)
	q.MaxApps = c.parseLimit(c.getQueueSetting(q.prefixes, "maximum-applications"), messages.Unlimited)
	switch {
	case q.MaxApps >= 0:
	case perQueueLimit > 0:
		q.MaxApps = perQueueLimit
	case total >= 0 && share > 0:
		q.MaxApps = max(1, int32(float64(total)*share+1e-6))
	default:
		q.MaxApps = total
	}
	if part := q.UserLimit.MinPercent / 100 * q.UserLimit.Factor; q.MaxApps > 0 && part > 0 && part < 1 {
		q.MaxAppsPerUser = max(1, int32(float64(q.MaxApps)*part+1e-6))
	}
}

// splitQueueKey splits key, a property name after "root.", into the deepest declared queue and the remainder.
func (im *importer) splitQueueKey(key string) (messages.QueuePath, string) {
	queue := messages.RootQueue
	for {
		name, remainder, found := strings.Cut(key, ".")
		if _, isDeclared := im.queueIndexes[queue+"."+messages.QueuePath(name)]; !found || !isDeclared {
			return queue, key
		}
		queue, key = queue+"."+messages.QueuePath(name), remainder
	}
}
