package config

import (
	"cmp"
	"errors"
	"math"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/actors/policy"
	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

// MaxWeight is the maximum value of a weight or a factor.
const MaxWeight = 1e18

// NoWait is the value of a locality delay or threshold that allows allocation on any node immediately.
const NoWait = -1

const defaultNotifyTimeout = time.Minute

// getClusterSettings returns the top-level keys that do not belong to the root queue.
func getClusterSettings(c *messages.Config) section {
	locality, reservations, preemption := &c.Locality, &c.Reservations, &c.Preemption
	return section{
		{"placement", bindEnum(&c.Placement, policy.ListPlacements()...)},
		{"calculator", bindEnum(&c.Calculator, messages.ByDominant, messages.ByMemory)},
		{"allocation", section{
			{"min", bindResources(&c.Allocation.Min)},
			{"step", bindResources(&c.Allocation.Step)},
			{"max", bindResources(&c.Allocation.Max)},
		}},
		{"locality", section{
			{"mode", bindEnum(&locality.Mode, messages.LocalityByTime, messages.LocalityByOpportunities,
				messages.LocalityByCapacity)},
			{"host", bindKeyword("off", &locality.HostDelay, NoWait, bindDuration(&locality.HostDelay))},
			{"rack", bindKeyword("off", &locality.RackDelay, NoWait, bindDuration(&locality.RackDelay))},
			{"host_threshold", bindKeyword("off", &locality.HostThreshold, NoWait, bindFraction(&locality.HostThreshold))},
			{"rack_threshold", bindKeyword("off", &locality.RackThreshold, NoWait, bindFraction(&locality.RackThreshold))},
			{"node_delay", bindKeyword("off", &locality.NodeDelay, NoWait, bindInteger(&locality.NodeDelay, 0))},
			{"rack_extra_delay", bindKeyword("auto", &locality.RackExtraDelay, -1, bindInteger(&locality.RackExtraDelay, 0))},
			{"full_reset", bindBool(&locality.UsesFullReset)},
		}},
		{"reservations", section{
			{"mode", bindEnum(&reservations.Mode, messages.ReserveFair, messages.ReserveCapacity, messages.ReserveOff)},
			{"min_size", bindResources(&reservations.MinSize)},
			{"node_fraction", bindFraction(&reservations.NodeFraction)},
			{"user_fraction", bindAutoFraction(&reservations.UserFraction)},
			{"queue_fraction", bindAutoFraction(&reservations.QueueFraction)},
			{"total_fraction", bindAutoFraction(&reservations.TotalFraction)},
			{"continue_looking", bindBool(&reservations.ContinueLooking)},
			{"backfill", bindBool(&reservations.AllowsBackfill)},
		}},
		{"preemption", section{
			{"enabled", bindBool(&preemption.IsEnabled)},
			{"mode", bindEnum(&preemption.Mode, policy.ListPreemptionModes()...)},
			{"grace", bindFiniteDuration(&preemption.GracePeriod, 0)},
			{"interval", bindFiniteDuration(&preemption.Interval, time.Millisecond)},
			{"masters", bindBool(&preemption.MayPreemptMasters)},
			{"utilization_threshold", bindFraction(&preemption.UtilizationThreshold)},
			{"recheck", bindFiniteDuration(&preemption.RecheckInterval, 0)},
			{"round_fraction", bindFraction(&preemption.RoundFraction)},
			{"dead_zone", bindFloat(&preemption.DeadZone, MaxWeight)},
			{"termination_factor", bindFraction(&preemption.TerminationFactor)},
			{"observe_only", bindBool(&preemption.IsObserveOnly)},
		}},
		{"partitions", bindNamedList(&c.Partitions, "partition", func(p *messages.PartitionSettings) (*messages.Partition, binding) {
			return &p.Name, section{{"shared", bindBool(&p.IsShared)}}
		})},
		{"uploads", section{
			{"max_size", bindUploadSize(&c.Uploads.MaxSize, messages.DefaultMaxUploadSize, messages.MaxUploadSize)},
			{"user_quota", bindUploadSize(&c.Uploads.UserQuota, messages.DefaultUploadQuota, messages.MaxAmount)},
			{"retention", bindWithDefault(&c.Uploads.Retention, messages.DefaultUploadRetention,
				func(field *messages.Duration) binding { return bindFiniteDuration(field, time.Hour) })},
		}},
		{"max_priority", bindKeyword("unlimited", &c.MaxPriority, math.MaxInt32, bindInteger(&c.MaxPriority, math.MinInt32))},
		{"max_pending_apps", bindInteger(&c.MaxPendingApps, 1)},
		{"max_pending_apps_per_user", bindInteger(&c.MaxPendingAppsPerUser, 1)},
		{"user_max_running_apps", bindCount(&c.UserMaxRunningApps)},
		{"users", bindNamedList(&c.Users, "user", func(u *messages.UserSettings) (*messages.UserName, binding) {
			return &u.User, requireKey("max_running_apps", section{{"max_running_apps", bindCount(&u.MaxRunningApps)}})
		})},
		{"rules", bindList(&c.Rules, bindRule)},
		{"notify", bindList(&c.NotifyRules, bindNotify)},
		{"channels", bindChannels(&c.Channels)},
	}
}

func bindUploadSize(field *messages.MiB, defaultSize, maxSize messages.MiB) binding {
	return bindWithDefault(field, defaultSize, func(field *messages.MiB) binding {
		return bindScalar(field, func(scalarText string) (messages.MiB, error) {
			size, err := messages.ParseMem(scalarText)
			return size, cmp.Or(err, errorIf(size < 1 ||
				size > maxSize, "%q is out of range; use 1M to %s", scalarText, maxSize))
		}, messages.MiB.String)
	})
}

// bindWithDefault binds a field in which zero represents defaultValue, as in a configuration from an earlier release.
func bindWithDefault[V comparable](field *V, defaultValue V, bindField func(*V) binding) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			err := bindField(field).decode(node)
			if *field == defaultValue {
				*field = *new(V)
			}
			return err
		},
		func() *yaml.Node { return bindField(new(cmp.Or(*field, defaultValue))).encode() },
	}
}

// getInheritedSettings returns the keys that child queues inherit. Inherit must copy the same fields.
func getInheritedSettings(q *messages.Queue) section {
	return section{
		{"policy", bindKeyword("default", &q.Order, "", bindEnum(&q.Order, policy.ListOrders()...))},
		{"usage_half_life", bindWithDefault(&q.UsageHalfLife, messages.DefaultUsageHalfLife,
			func(field *messages.Duration) binding { return bindFiniteDuration(field, time.Second) })},
		{"size_based_weight", bindBool(&q.HasSizeBasedWeight)},
		{"ignore_priority", bindBool(&q.IgnorePriority)},
		{"priority_utilization", bindBool(&q.UsesPriorityUtilization)},
		{"accessible_partitions", bindList(&q.AccessiblePartitions,
			func(p *messages.Partition) binding { return bindName(p, checkAccessiblePartition) })},
		{"default_partition", bindName(&q.DefaultPartition, messages.CheckPartition)},
		{"user_limit", bindKeyword("off", &q.UserLimit, nil, bindUserLimit(&q.UserLimit))},
		{"master_share", bindKeyword("unlimited", &q.MasterShare, messages.Unlimited, bindFraction(&q.MasterShare))},
		{"defaults", section{
			{"cpu", bindQuantity(&q.DefaultSize.CPU, messages.CPU)},
			{"mem", bindQuantity(&q.DefaultSize.Mem, messages.Mem)},
			{"gpu", bindQuantity(&q.DefaultSize.GPU, messages.GPU)},
			{"resources", bindCustomResources(&q.DefaultSize.CustomAmounts)},
			{"timeout", bindTimeLimit(&q.DefaultTimeout)},
		}},
		{"max_timeout", bindTimeLimit(&q.MaxTimeout)},
		{"min_timeout", bindDuration(&q.MinTimeout)},
		{"share_timeout", bindDuration(&q.ShareTimeout)},
		{"share_threshold", bindFraction(&q.ShareThreshold)},
		{"preemptible", bindBool(&q.IsPreemptible)},
		{"protect_masters", bindBool(&q.ProtectMasters)},
	}
}

// Inherit returns a queue at path with the inheritable settings of parent, and defaults for all other settings.
func Inherit(parent *messages.Queue, path messages.QueuePath) messages.Queue {
	q := messages.NewQueue(path)
	q.Order, q.HasSizeBasedWeight, q.IgnorePriority = parent.Order, parent.HasSizeBasedWeight, parent.IgnorePriority
	q.UsesPriorityUtilization, q.UserLimit, q.MasterShare = parent.UsesPriorityUtilization, parent.UserLimit,
		parent.MasterShare
	q.AccessiblePartitions, q.DefaultPartition = parent.AccessiblePartitions, parent.DefaultPartition
	q.DefaultSize, q.DefaultTimeout, q.MaxTimeout = parent.DefaultSize, parent.DefaultTimeout, parent.MaxTimeout
	q.MinTimeout, q.ShareTimeout, q.ShareThreshold = parent.MinTimeout, parent.ShareTimeout, parent.ShareThreshold
	q.IsPreemptible, q.ProtectMasters = parent.IsPreemptible, parent.ProtectMasters
	q.UsageHalfLife = parent.UsageHalfLife
	return q
}

// getQueueSettings returns the settings of q, excluding the structural keys. The root queue has no siblings and accepts
// no jobs, so it has fewer settings.
func getQueueSettings(q *messages.Queue) section {
	var nonRootSettings section
	if q.Path != messages.RootQueue {
		nonRootSettings = section{
			{"weight", bindFloat(&q.Weight, MaxWeight)},
			{"priority", bindInteger(&q.Priority, math.MinInt32)},
			{"min", bindAmount(&q.Min)},
			{"max", bindAmount(&q.Max)},
			{"partitions", bindNamedList(&q.Partitions, "partition",
				func(p *messages.PartitionLimits) (*messages.Partition, binding) {
					return &p.Partition, bindSparseSection(getPartitionSettings(p),
						getPartitionSettings(&messages.PartitionLimits{}))
				})},
			{"user_max", bindAmount(&q.UserMax)},
			{"max_apps", bindCount(&q.MaxApps)},
			{"max_apps_per_user", bindCount(&q.MaxAppsPerUser)},
		}
	}
	return append(append(nonRootSettings, getInheritedSettings(q)...), section{
		{"max_running_apps", bindCount(&q.MaxRunningApps)},
		{"max_running_apps_per_user", bindCount(&q.MaxRunningAppsPerUser)},
		{"budget", bindBudget(&q.Budget)},
		{"user_budget", bindBudget(&q.UserBudget)},
		{"submit", bindAccess(&q.SubmitAccess)},
		{"administer", bindAccess(&q.AdminAccess)},
		{"closed", bindBool(&q.IsClosed)},
	}...)
}

func getPartitionSettings(p *messages.PartitionLimits) section {
	return section{{"min", bindAmount(&p.Min)}, {"max", bindAmount(&p.Max)}}
}

// bindSparseSection omits the keys of s that equal defaults when encoding.
func bindSparseSection(s, defaults section) binding {
	return funcBinding{s.decode, func() *yaml.Node { return s.encodeDiff(defaults) }}
}

func requireKey(key string, innerBinding binding) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			err := innerBinding.decode(node)
			if err == nil && findValue(node, key) == nil {
				return yamldoc.Errorf(node, "the required key %q is missing", key)
			}
			return err
		},
		innerBinding.encode,
	}
}

// findValue returns the value of key in the map node, or nil.
func findValue(node *yaml.Node, key string) *yaml.Node {
	pairs, _ := yamldoc.GetPairs(node) // section.decode reports the error of GetPairs.
	for _, pair := range pairs {
		if pair.Key.Value == key {
			return pair.Value
		}
	}
	return nil
}

func checkAccessiblePartition(p messages.Partition) error {
	if p == messages.AnyPartition {
		return nil
	}
	return messages.CheckName("partition", p)
}

func getUserLimitSettings(limit *messages.UserLimit) section {
	return section{
		{"min_percent", bindFloat(&limit.MinPercent, 100)},
		{"factor", bindKeyword("unlimited", &limit.Factor, messages.Unlimited, bindFloat(&limit.Factor, MaxWeight))},
		{"weights", bindNamedList(&limit.Weights, "user", func(w *messages.UserWeight) (*messages.UserName, binding) {
			return &w.User, bindFloat(&w.Weight, MaxWeight)
		})},
	}
}

func bindUserLimit(field **messages.UserLimit) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			*field = &messages.UserLimit{MinPercent: 100, Factor: 1}
			return getUserLimitSettings(*field).decode(node)
		},
		func() *yaml.Node {
			return getUserLimitSettings(*field).encodeDiff(getUserLimitSettings(&messages.UserLimit{MinPercent: math.NaN(),
				Factor: math.NaN()}))
		},
	}
}

// bindAccess accepts a list of user names, "@group" entries and "*".
func bindAccess(field *messages.Access) binding {
	var entries []string
	innerBinding := bindList(&entries, func(entry *string) binding {
		return bindName(entry, func(scalarText string) error {
			if group, isGroup := strings.CutPrefix(scalarText, "@"); isGroup {
				field.Groups = append(field.Groups, messages.GroupName(group))
				return messages.CheckName("group", group)
			}
			if scalarText == "*" {
				field.AllowsEveryone = true
				return nil
			}
			field.Users = append(field.Users, messages.UserName(scalarText))
			return messages.CheckName("user", scalarText)
		})
	})
	return funcBinding{innerBinding.decode, func() *yaml.Node {
		entries = toStrings(field.Users)
		for _, group := range field.Groups {
			entries = append(entries, "@"+string(group))
		}
		if field.AllowsEveryone {
			entries = append(entries, "*")
		}
		return innerBinding.encode()
	}}
}

func getNotifySettings(n *messages.Notify) section {
	return section{
		{"command", bindList(&n.Command, func(word *string) binding { return bindName(word, func(string) error { return nil }) })},
		{"on", bindList(&n.EventKinds, func(kind *messages.EventKind) binding {
			return bindEnum(kind,
				listNotifiableKinds()...)
		})},
		{"timeout", bindFiniteDuration(&n.Timeout, time.Millisecond)},
	}
}

func listNotifiableKinds() []messages.EventKind {
	return []messages.EventKind{messages.EventFailed, messages.EventSkipped, messages.EventLate, messages.EventNodeLost}
}

func bindNotify(n *messages.Notify) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			n.EventKinds, n.Timeout = listNotifiableKinds(), defaultNotifyTimeout
			if err := getNotifySettings(n).decode(node); err != nil {
				return err
			}
			if len(n.Command) == 0 || n.Command[0] == "" {
				return errors.New("the command is missing; expected a list, such as command: [/usr/local/bin/page, --urgent]")
			}
			process := messages.Process{Command: n.Command}
			return cmp.Or(process.Check(), errorIf(len(n.EventKinds) == 0,
				"\"on\" names no event; add an event kind, or omit the key for all kinds"))
		},
		getNotifySettings(n).encode,
	}
}
