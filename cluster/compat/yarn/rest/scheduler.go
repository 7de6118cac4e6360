package rest

import (
	"net/http"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/messages"
)

type partitionCapacities struct {
	PartitionName messages.Partition `json:"partitionName"`
	model.Capacities
}

type capacityQueue struct {
	Type      string             `json:"type,omitempty"`
	QueueName string             `json:"queueName"`
	QueuePath messages.QueuePath `json:"queuePath"`
	State     string             `json:"state"`
	model.Capacities
	NumApplications      int32                `json:"numApplications"`
	ResourcesUsed        resource             `json:"resourcesUsed"`
	AllocatedContainers  int32                `json:"allocatedContainers"`
	ReservedContainers   int32                `json:"reservedContainers"`
	PendingContainers    int64                `json:"pendingContainers"`
	NodeLabels           []messages.Partition `json:"nodeLabels,omitempty"`
	MinEffectiveCapacity resource             `json:"minEffectiveCapacity"`
	MaxEffectiveCapacity resource             `json:"maxEffectiveCapacity"`
	ByPartition          struct {
		Partitions []partitionCapacities `json:"queueCapacitiesByPartition"`
	} `json:"capacities"`
	Queues *queueList[capacityQueue] `json:"queues,omitempty"`
	*capacityLeaf
}

type queueList[Queue any] struct {
	Queue []Queue `json:"queue"`
}

type capacityLeaf struct {
	NumActiveApplications      int32              `json:"numActiveApplications"`
	NumPendingApplications     int32              `json:"numPendingApplications"`
	NumContainers              int32              `json:"numContainers"`
	MaxApplications            int32              `json:"maxApplications"`
	MaxApplicationsPerUser     int32              `json:"maxApplicationsPerUser"`
	UserLimit                  int32              `json:"userLimit"`
	UserLimitFactor            float64            `json:"userLimitFactor"`
	IsPreemptionDisabled       bool               `json:"preemptionDisabled"`
	Users                      userList           `json:"users"`
	AMResourceLimit            resource           `json:"AMResourceLimit"`
	UsedAMResource             resource           `json:"usedAMResource"`
	DefaultNodeLabelExpression messages.Partition `json:"defaultNodeLabelExpression,omitempty"`
	IsAutoCreatedLeafQueue     bool               `json:"isAutoCreatedLeafQueue"`
}

// describeChildren calls describeQueue for each child of the queue at path. It returns nil for a leaf.
func describeChildren[Queue any](
	t *model.QueueTree, path messages.QueuePath, describeQueue func(*model.QueueTree, messages.QueuePath) Queue,
) *queueList[Queue] {
	if !t.Settings[path].IsParent && len(t.Children[path]) == 0 {
		return nil
	}
	list := &queueList[Queue]{Queue: []Queue{}}
	for _, child := range t.Children[path] {
		list.Queue = append(list.Queue, describeQueue(t, child))
	}
	return list
}

func buildCapacityQueue(t *model.QueueTree, path messages.QueuePath) capacityQueue {
	settings, view := t.Settings[path], t.Partitions[0].Views[path]
	q := capacityQueue{
		QueueName: path.Name(), QueuePath: path, State: "RUNNING",
		Capacities:      t.ComputeCapacities(&t.Partitions[0], path),
		NumApplications: view.RunningApps + view.PendingApps, ResourcesUsed: newResource(view.UsedResources),
		Queues:     describeChildren(t, path, buildCapacityQueue),
		NodeLabels: settings.AccessiblePartitions, MaxEffectiveCapacity: newResource(view.Max),
		MinEffectiveCapacity: newResource(t.GetGuarantee(&t.Partitions[0], path)),
	}
	if t.IsStopped(path) {
		q.State = "STOPPED"
	}
	for i := range t.Partitions {
		p := &t.Partitions[i]
		q.ByPartition.Partitions = append(q.ByPartition.Partitions,
			partitionCapacities{p.Name, t.ComputeCapacities(p, path)})
		q.AllocatedContainers += p.Views[path].ContainerCount
		q.ReservedContainers += p.Views[path].ReservationCount
		q.PendingContainers += p.Views[path].PendingTasks
	}
	if q.Queues != nil {
		return q
	}
	q.Type, q.capacityLeaf = "capacitySchedulerLeafQueueInfo", &capacityLeaf{
		NumActiveApplications: view.RunningApps, NumPendingApplications: view.PendingApps, NumContainers: q.AllocatedContainers,
		MaxApplications:        model.ConvertLimit(settings.MaxApps),
		MaxApplicationsPerUser: min(model.ConvertLimit(settings.MaxApps), model.ConvertLimit(settings.MaxAppsPerUser)),
		UserLimit:              100, UserLimitFactor: messages.Unlimited, IsPreemptionDisabled: !settings.IsPreemptible,
		Users: listUsers(t, path), AMResourceLimit: newResource(view.MasterLimit),
		UsedAMResource:             newResource(view.MasterUsage),
		DefaultNodeLabelExpression: settings.DefaultPartition, IsAutoCreatedLeafQueue: settings.IsAutoCreated,
	}
	if settings.UserLimit != nil {
		q.UserLimit, q.UserLimitFactor = int32(settings.UserLimit.MinPercent), settings.UserLimit.Factor
	}
	return q
}

type fairQueue struct {
	Type                string                `json:"type,omitempty"`
	QueueName           messages.QueuePath    `json:"queueName"`
	SchedulingPolicy    string                `json:"schedulingPolicy"`
	MaxApps             int32                 `json:"maxApps"`
	MinResources        resource              `json:"minResources"`
	MaxResources        resource              `json:"maxResources"`
	UsedResources       resource              `json:"usedResources"`
	AMUsedResources     resource              `json:"amUsedResources"`
	AMMaxResources      resource              `json:"amMaxResources"`
	FairResources       resource              `json:"fairResources"`
	SteadyFairResources resource              `json:"steadyFairResources"`
	DemandResources     resource              `json:"demandResources"`
	ReservedResources   resource              `json:"reservedResources"`
	ClusterResources    resource              `json:"clusterResources"`
	AllocatedContainers int32                 `json:"allocatedContainers"`
	PendingContainers   int64                 `json:"pendingContainers"`
	ReservedContainers  int32                 `json:"reservedContainers"`
	IsPreemptable       bool                  `json:"preemptable"`
	ChildQueues         *queueList[fairQueue] `json:"childQueues,omitempty"`
	NumActiveApps       *int32                `json:"numActiveApps,omitempty"`
	NumPendingApps      *int32                `json:"numPendingApps,omitempty"`
}

func buildFairQueue(t *model.QueueTree, path messages.QueuePath) fairQueue {
	settings, view := t.Settings[path], t.Partitions[0].Views[path]
	q := fairQueue{
		QueueName: path, SchedulingPolicy: string(settings.Order), MaxApps: model.ConvertLimit(settings.MaxRunningApps),
		MinResources: newResource(view.Min), MaxResources: newResource(view.Max),
		UsedResources:   newResource(view.UsedResources),
		AMUsedResources: newResource(view.MasterUsage),
		FairResources:   newResource(view.Share), SteadyFairResources: newResource(view.SteadyShare),
		ReservedResources:   newResource(view.ReservedResources),
		DemandResources:     newResource(view.UsedResources.Add(view.PendingResources).Min(view.Max)),
		ClusterResources:    newResource(t.Partitions[0].Total),
		AllocatedContainers: view.ContainerCount, PendingContainers: view.PendingTasks,
		ReservedContainers: view.ReservationCount,
		AMMaxResources:     newResource(view.MasterLimit), IsPreemptable: settings.IsPreemptible,
		ChildQueues: describeChildren(t, path, buildFairQueue),
	}
	switch settings.GetEffectiveOrder() { // YARN writes fair, DRF and FIFO.
	case messages.OrderFair:
	case messages.OrderFairShare, messages.OrderDRF:
		q.SchedulingPolicy = "DRF"
	default:
		q.SchedulingPolicy = strings.ToUpper(q.SchedulingPolicy)
	}
	if q.ChildQueues == nil {
		q.Type, q.NumActiveApps, q.NumPendingApps = "fairSchedulerLeafQueueInfo", &view.RunningApps, &view.PendingApps
	}
	return q
}

// handleScheduler always includes the Capacity Scheduler's fields, because many clients read no other fields.
func (s *service) handleScheduler(r *http.Request) (any, error) {
	t, err := s.GetQueueTree(r.Context(), messages.ListQueues{IncludeUsers: true})
	if err != nil {
		return nil, err
	}
	info := struct {
		capacityQueue
		RootQueue *fairQueue `json:"rootQueue,omitempty"`
	}{capacityQueue: buildCapacityQueue(t, messages.RootQueue)}
	info.Type = "capacityScheduler"
	if t.Settings[messages.RootQueue].Order != messages.OrderCapacity {
		info.Type, info.RootQueue = "fairScheduler", new(buildFairQueue(t, messages.RootQueue))
	}
	return jsonObject{"scheduler": jsonObject{"schedulerInfo": info}}, nil
}
