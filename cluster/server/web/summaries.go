package web

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

const dueTimeCount = 5

type overview struct {
	Status client.Status `json:"status"`
	Usage  []usagePoint  `json:"use"`
}

// getOverview returns the data of GET /v1/status, computed from the cached node list, and the usage history.
func (p *UI) getOverview(r *http.Request) (o overview, err error) {
	o.Usage, err = p.usage.listPoints(cmp.Or(r.URL.Query().Get("span"), timeRanges[0].name), time.Now())
	if err != nil {
		return o, err
	}
	nodes, err := p.listNodes(r.Context())
	if err != nil {
		return o, err
	}
	o.Status = p.API.Status()
	api.CountNodes(&o.Status, nodes)
	if err := p.API.Writable(); err != nil {
		o.Status.Problem = err.Error()
	}
	o.Status.Jobs, err = p.getJobTotals(r)
	return o, err
}

func (p *UI) getJobTotals(r *http.Request) (client.Counts, error) {
	jobs, err := api.Ask[*messages.AppList](r.Context(), p.API, messages.Apps, &messages.ListApps{Limit: 1})
	if err != nil {
		return client.Counts{}, err
	}
	return client.Counts(jobs.Totals), nil
}

func (p *UI) listQueues(ctx context.Context, partition messages.Partition) (*messages.QueueList, error) {
	return p.queues.getOrLoad(ctx, partition, func(ctx context.Context) (*messages.QueueList, error) {
		return api.Ask[*messages.QueueList](ctx, p.API, messages.PlannerAt(0), &messages.ListQueues{Partition: partition})
	})
}

// getQueueTree returns the data of GET /v1/queues from the cache.
func (p *UI) getQueueTree(r *http.Request) (client.QueueList, error) {
	partition := messages.Partition(r.URL.Query().Get("partition"))
	if err := messages.CheckPartition(partition); err != nil {
		return client.QueueList{}, err
	}
	list, err := p.listQueues(r.Context(), partition)
	if err != nil {
		return client.QueueList{}, err
	}
	return api.ConvertQueueList(list), nil
}

// jobPermissions are the operations that the current user may perform on a job.
type jobPermissions struct {
	CanRead   bool `json:"read"`
	CanManage bool `json:"manage"`
}

func (p *UI) getJobPermissions(r *http.Request) (permissions jobPermissions, err error) {
	permissions.CanRead, err = p.API.IsAllowed(api.JobReaders, r)
	if err == nil {
		permissions.CanManage, err = p.API.IsAllowed(api.JobManagers, r)
	}
	return permissions, err
}

// listNextDueTimes returns the upcoming due times of a trigger that is not paused.
func (p *UI) listNextDueTimes(r *http.Request) ([]time.Time, error) {
	caller := api.GetCaller(r.Context())
	name, err := p.API.ResolveTrigger(r.Context(), caller, r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	view, err := api.Ask[*messages.TriggerView](r.Context(), p.API, name.Address(),
		&messages.ShowTrigger{Caller: caller.Caller})
	if err != nil {
		return nil, err
	}
	schedule, err := trigger.NewSchedule(&view.Spec.Timing)
	times := []time.Time{}
	for dueTime := view.NextDueTime; dueTime != 0 && len(times) < dueTimeCount; dueTime = schedule.Next(dueTime) {
		times = append(times, dueTime.Std())
	}
	return times, err
}
