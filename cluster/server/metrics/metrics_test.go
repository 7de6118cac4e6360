package metrics

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/messages"
)

// fakeCluster simulates the actors of a cluster with queueCount queues under root.team, and triggerCount triggers.
type fakeCluster struct {
	queueCount, triggerCount int
	isPlannerDown            bool
	// user, if set, is the non-admin user who scrapes. All triggers belong to alice.
	user messages.UserName
}

func (f fakeCluster) handleRequest(
	ctx context.Context, recipient messages.Address, request messages.Message,
) (messages.Message, error) {
	if f.isPlannerDown && recipient == messages.PlannerAt(0) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	switch request := request.(type) {
	case *messages.ListApps:
		return &messages.AppList{Totals: messages.Counts{Pending: 2, Failed: 7}}, nil
	case *messages.ListNodes:
		return &messages.NodeList{Nodes: []messages.NodeView{{State: messages.NodeLost}}}, nil
	case *messages.GetSchedulerCounters:
		return &messages.SchedulerCounters{
			GrantCount: 9, ReleaseCount: 4, PreemptionCount: 3, WaitCount: 5, WaitSeconds: 12,
			WaitBuckets: []messages.WaitBucket{{MaxSeconds: 1, WaitCount: 2}},
		}, nil
	case *messages.ListQueues:
		list := &messages.QueueList{
			Partitions: []messages.Partition{"", "gpu"}, TotalResources: messages.Resources{CPU: 8000, Mem: 1024},
		}
		for i := range 3 * MaxResources {
			list.TotalResources = list.TotalResources.With(messages.ResourceName(fmt.Sprint("custom", i)), 1)
		}
		list.Queues = []messages.QueueView{{Path: "root"}, {Path: "root.team"}}
		for i := range f.queueCount {
			list.Queues = append(list.Queues, messages.QueueView{Path: messages.QueuePath(fmt.Sprint("root.team.q", i))})
		}
		list.Queues = append(list.Queues, messages.QueueView{
			Path: "root.last", UsedResources: messages.Resources{CPU: 500, Mem: 2}, PendingTasks: 6,
			Budget: &messages.BudgetStatus{
				Limit: messages.Budget{CPUHours: 2, GPUHours: messages.Unlimited}, Spending: messages.Spending{CPUHours: 0.5},
			},
			UserBudget: &messages.Budget{}, SpentUserCount: 3,
		})
		return list, nil
	case *messages.VerifyUserToken:
		return &messages.Caller{User: f.user}, nil
	case *messages.ListTriggers:
		list := &messages.TriggerList{}
		if !request.Caller.IsAdmin && request.Caller.User != "alice" {
			return list, nil
		}
		for i := range f.triggerCount {
			name := messages.TriggerName(fmt.Sprintf("t%05d", i))
			if name > request.After && len(list.Triggers) < int(request.Limit) {
				list.Triggers = append(list.Triggers, messages.TriggerView{
					Spec: messages.TriggerSpec{Name: name}, CreationTime: messages.TimeOf(time.Unix(1000, 0)),
					LastSuccess: messages.TimeOf(time.Unix(1500, 0)),
				})
			}
		}
		return list, nil
	}
	return nil, fmt.Errorf("unexpected %T", request)
}

func (f fakeCluster) scrapeAndAssert(t *testing.T, expected ...string) string {
	t.Helper()
	secret := []byte("secret")
	server := api.New(api.Options{Ask: f.handleRequest, Secret: secret, Status: func() client.Status {
		return client.Status{Leader: "b:1", Servers: []string{"a:1", "b:1"}, Epoch: 4}
	}})
	sources := Sources{API: server, Delays: func() journal.CommitLatencies {
		return journal.CommitLatencies{}
	}, Restarts: func() uint64 { return 1 }, Timeout: time.Minute}
	if f.isPlannerDown {
		sources.Timeout = 50 * time.Millisecond
	}
	Mount(sources)
	request, response := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+api.CreateAdminToken(secret))
	request.Header.Set(CertificateExpiryHeader, "2500")
	if f.user != "" {
		request.Header.Set("Authorization", "Bearer heddle-user.any")
	}
	server.ServeHTTP(response, request)
	metricsText := response.Body.String()
	for _, line := range expected {
		if !strings.Contains(metricsText, "\nheddle_"+line+"\n") {
			t.Errorf("no line heddle_%s in %.300s", line, metricsText)
		}
	}
	return metricsText
}

func TestScrapeReturnsEveryMetric(t *testing.T) {
	metricsText := fakeCluster{triggerCount: 1}.scrapeAndAssert(t,
		`jobs{state="pending"} 2`, `jobs_ended_total{state="failed"} 7`, `nodes{state="lost"} 1`, `nodes{state="ready"} 0`,
		`allocations_total 9`, `releases_total 4`, `preemptions_total 3`, `job_wait_seconds_bucket{le="1"} 2`,
		`job_wait_seconds_bucket{le="+Inf"} 5`,
		`capacity{partition="gpu",resource="cpu"} 8`, `queue_used{partition="",queue="root.last",resource="cpu"} 0.5`,
		`queue_used{partition="",queue="root.last",resource="mem"} 2.097152e+06`,
		`queue_tasks{partition="",queue="root.last",state="pending"} 6`,
		`queue_budget_seconds{queue="root.last",resource="cpu"} 7200`, `queue_user_budgets_spent{queue="root.last"} 3`,
		`queue_budget_spent_seconds{queue="root.last",resource="cpu"} 1800`,
		`trigger_last_success_timestamp_seconds{trigger="t00000"} 1500`,
		`trigger_created_timestamp_seconds{trigger="t00000"} 1000`, `certificate_expiry_timestamp_seconds 2500`,
		`server_active{server="a:1"} 0`, `server_active{server="b:1"} 1`, `epoch 4`, `actor_restarts_total 1`, `journal_writable 1`)
	if problems, err := promlint.New(strings.NewReader(metricsText)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("%v %v", problems, err)
	}
	for _, m := range catalog {
		if !strings.Contains(metricsText, fmt.Sprintf("# TYPE %s %s\n", m.name, m.kind)) {
			t.Errorf("%s is missing from the scrape", m.name)
		}
	}
}

func TestScrapeOmitsOtherUsersTriggers(t *testing.T) {
	fakeCluster{triggerCount: 1, user: "alice"}.scrapeAndAssert(t, `trigger_paused{trigger="t00000"} 0`)
	metricsText := fakeCluster{triggerCount: MaxTriggers + 5, user: "bob"}.scrapeAndAssert(t,
		`scrape_source_up{source="triggers"} 1`, `scrape_omitted{kind="triggers"} 0`)
	if strings.Contains(metricsText, "heddle_trigger_") {
		t.Error("bob sees alice's triggers")
	}
}

func TestLabelCardinalityIsBounded(t *testing.T) {
	metricsText := fakeCluster{queueCount: MaxQueues, triggerCount: MaxTriggers + 5}.scrapeAndAssert(t,
		`scrape_omitted{kind="queues"} 1006`, `scrape_omitted{kind="triggers"} 5`,
		`queue_tasks{partition="gpu",queue="root.last",state="pending"} 6`)
	for name, expected := range map[string]int{"queue_used": MaxQueues * MaxResources, "trigger_paused": MaxTriggers} {
		if actual := strings.Count(metricsText, "\nheddle_"+name+"{"); actual != expected {
			t.Errorf("%s has %d series, expected %d", name, actual, expected)
		}
	}
}

func TestPlannerTimeoutOmitsOnlyPlannerMetrics(t *testing.T) {
	metricsText := fakeCluster{isPlannerDown: true}.scrapeAndAssert(t, `scrape_source_up{source="planner"} 0`,
		`scrape_source_up{source="jobs"} 1`, `actor_restarts_total 1`)
	if strings.Contains(metricsText, "heddle_allocations_total") {
		t.Error("heddle_allocations_total is present although the planner did not respond")
	}
}

func TestManualMatchesCatalog(t *testing.T) {
	page, err := os.ReadFile("../../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	catalogNames := map[string]bool{}
	for _, m := range catalog {
		catalogNames[m.name] = true
		row := fmt.Sprintf("| `%s` | %s | %s | %s |", m.name, m.kind, strings.Join(m.labels, ", "), m.help)
		if !strings.Contains(string(page), row) {
			t.Errorf("the manual lacks the row\n%s", row)
		}
	}
	for _, name := range regexp.MustCompile(`heddle_\w+`).FindAllString(string(page), -1) {
		if !catalogNames[strings.TrimSuffix(name, "_bucket")] {
			t.Errorf("the manual has %s, which does not exist", name)
		}
	}
}
