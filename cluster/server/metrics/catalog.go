package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

type metricType string

const (
	gauge     metricType = "gauge"
	counter   metricType = "counter"
	histogram metricType = "histogram"
)

type metric struct {
	name, help string
	kind       metricType
	labels     []string
	// getDescriptor builds the descriptor on the first scrape, so that it adds no startup time to other commands.
	getDescriptor func() *prometheus.Desc
}

var catalog []*metric

func defineMetric(kind metricType, name, help string, labels ...string) *metric {
	m := &metric{name: "heddle_" + name, help: help, kind: kind, labels: labels}
	m.getDescriptor = sync.OnceValue(func() *prometheus.Desc { return prometheus.NewDesc(m.name, m.help, m.labels, nil) })
	catalog = append(catalog, m)
	return m
}

var (
	jobsLive    = defineMetric(gauge, "jobs", "Jobs that are pending or running.", "state")
	jobsEnded   = defineMetric(counter, "jobs_ended_total", "Jobs that have ended since the cluster was created.", "state")
	jobWait     = defineMetric(histogram, "job_wait_seconds", "The time from a job's submission to its first allocation.")
	allocations = defineMetric(counter, "allocations_total", "Containers granted.")
	releases    = defineMetric(counter, "releases_total", "Containers released by a node's limiter.")
	preemptions = defineMetric(counter, "preemptions_total", "Containers preempted.")

	nodeCount = defineMetric(gauge, "nodes", "Nodes in each state.", "state")
	capacity  = defineMetric(gauge, "capacity", "Total resources of the partition.", "partition", "resource")

	queueUsed     = defineMetric(gauge, "queue_used", "Resources allocated to the queue and its descendants.", "queue", "partition", "resource")
	queueReserved = defineMetric(gauge, "queue_reserved", "Resources reserved for the queue's pending tasks.", "queue", "partition", "resource")
	queuePending  = defineMetric(gauge, "queue_pending", "Resources requested by the queue's pending tasks.", "queue", "partition", "resource")
	queueShare    = defineMetric(gauge, "queue_share", "The queue's share among the active queues.", "queue", "partition", "resource")
	queueMin      = defineMetric(gauge, "queue_min", "The queue's guaranteed resources.", "queue", "partition", "resource")
	queueMax      = defineMetric(gauge, "queue_max", "The queue's resource limit.", "queue", "partition", "resource")
	queueTasks    = defineMetric(gauge, "queue_tasks", "The queue's pending or running tasks.", "queue", "partition", "state")
	queueJobs     = defineMetric(gauge, "queue_jobs", "The queue's pending or running jobs.", "queue", "state")
	queueClosed   = defineMetric(gauge, "queue_closed", "1 if the queue is closed to new jobs.", "queue")

	budgetLimit = defineMetric(gauge, "queue_budget_seconds", "The budget for one period, in resource-seconds.", "queue", "resource")
	budgetSpent = defineMetric(gauge, "queue_budget_spent_seconds", "The part of that budget spent in the current period.",
		"queue", "resource")
	spentUsers = defineMetric(gauge, "queue_user_budgets_spent", "Users who have spent the queue's user_budget.", "queue")

	triggerCreated = defineMetric(gauge, "trigger_created_timestamp_seconds", "When a trigger was created.", "trigger")
	triggerSuccess = defineMetric(gauge, "trigger_last_success_timestamp_seconds", "When a trigger's run last succeeded; 0 if none has.",
		"trigger")
	triggerNext     = defineMetric(gauge, "trigger_next_timestamp_seconds", "The trigger's next due time; 0 if it has none.", "trigger")
	triggerPaused   = defineMetric(gauge, "trigger_paused", "1 if the trigger is paused.", "trigger")
	triggerOpenRuns = defineMetric(gauge, "trigger_open_runs", "The trigger's runs that have not ended.", "trigger")

	leader            = defineMetric(gauge, "server_active", "1 for the active server, and 0 for the others.", "server")
	epoch             = defineMetric(gauge, "epoch", "Increases each time a server becomes active.")
	leaderStartTime   = defineMetric(gauge, "active_since_timestamp_seconds", "When the active server took over.")
	journalWritable   = defineMetric(gauge, "journal_writable", "1 if changes can be stored now.")
	commitDelay       = defineMetric(histogram, "journal_commit_seconds", "The time that a commit takes to become durable.")
	commitInFlight    = defineMetric(gauge, "journal_in_flight_seconds", "The age of the commit in flight.")
	restarts          = defineMetric(counter, "actor_restarts_total", "Actors of the active server that panicked and were restarted.")
	serverMemory      = defineMetric(gauge, "server_memory_bytes", "Memory used by the active server's Go runtime.")
	goroutines        = defineMetric(gauge, "server_goroutines", "The active server's goroutines.")
	buildInfo         = defineMetric(gauge, "build_info", "1, with the active server's version.", "version")
	certificateExpiry = defineMetric(gauge, "certificate_expiry_timestamp_seconds", "When the scraped server's TLS certificate expires.")
	sourceUp          = defineMetric(gauge, "scrape_source_up", "1 if this source responded to the scrape.", "source")
	omittedSeries     = defineMetric(gauge, "scrape_omitted", "Queues or triggers omitted to bound the number of series.", "kind")
)
