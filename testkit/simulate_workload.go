package testkit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Every generated job is feasible under every generated configuration on the initial nodes, so a job that does not
// finish indicates a bug.

const specialPartition messages.Partition = "special"

var simulatedQueues = []messages.QueuePath{"default", "etl.daily", "etl.adhoc", "ml", "spare", "users.ann"}

var workActions = []action{
	{"submit", 14, (*simulation).submitJob},
	{"trigger", 6, (*simulation).mutateTrigger},
	{"cancel", 2, func(s *simulation) {
		s.sendToRecentJob(func(job *simulatedJob) messages.Message {
			job.mayFail = true
			return &messages.Cancel{RequestingUser: Admin}
		})
	}},
	{"retry", 2, (*simulation).retryJobs},
	{"control", 6, (*simulation).controlJob},
	{"upload", 5, (*simulation).useUploads},
	{"image", 3, (*simulation).moveImageTag},
	{"notify", 3, (*simulation).deliverNotifications},
	{"stdin", 3, (*simulation).writeStdin},
	{"allocation", 3, (*simulation).useAllocations},
	{"priority", 1, func(s *simulation) {
		s.sendToRecentJob(func(*simulatedJob) messages.Message {
			return &messages.SetPriority{
				RequestingUser: Admin, Priority: messages.Priority(s.IntN(5) - 2), AdministeredQueue: pickItem(s, simulatedQueues...),
			}
		})
	}},
	{"time limit", 3, (*simulation).changeTimeLimit},
	{"reserve", 1, (*simulation).useAdvanceReservations},
	{"barrier", 3, (*simulation).arriveAtBarriers},
	{"resize", 3, func(s *simulation) {
		s.sendToRecentJob(func(*simulatedJob) messages.Message { return s.generateResize(messages.TaskIndex(s.IntN(2))) })
	}},
	{"move", 3, func(s *simulation) {
		if job := s.pickRecentJob(); job != nil {
			s.simulator.Request(messages.Queues, &messages.Move{Caller: adminCaller, App: job.id, Queue: pickItem(s,
				simulatedQueues...)}, nil)
		}
	}},
	{"apply", 2, func(s *simulation) {
		s.simulator.Request(messages.Queues, &messages.ApplyConfig{RequestingUser: Admin,
			Config: *s.parseConfig(s.generateConfig())}, nil)
	}},
	{"close queue", 1, func(s *simulation) {
		queue := pickItem(s, "etl", pickItem(s, simulatedQueues...))
		s.simulator.Request(messages.Queues, &messages.SetQueueClosed{RequestingUser: Admin, Queue: queue,
			IsClosed: true}, nil)
		s.scheduleRecovery(func() {
			s.simulator.Request(messages.Queues, &messages.SetQueueClosed{RequestingUser: Admin, Queue: queue}, nil)
		})
	}},
	{"question", 4, (*simulation).sendQueries},
	{"drain", 1, func(s *simulation) {
		link := s.pickHost().Name().Link()
		s.simulator.Request(link, &messages.Drain{RequestingUser: Admin,
			Deadline: pickItem(s, 0, 2*time.Second, messages.Never)}, nil)
		s.scheduleRecovery(func() { s.simulator.Request(link, &messages.Resume{RequestingUser: Admin}, nil) })
	}},
	{"relabel", 1, func(s *simulation) {
		s.simulator.Request(s.pickHost().Name().Link(),
			&messages.Relabel{RequestingUser: Admin, Partition: pickItem(s, "", specialPartition)}, nil)
	}},
	{"remove", 1, func(s *simulation) {
		host := s.pickHost()
		s.simulator.Request(host.Name().Link(), &messages.RemoveNode{RequestingUser: Admin}, nil)
		s.scheduleRecovery(host.machine.StartAgent)
	}},
}

type simulatedJob struct {
	// id is zero until the client has received the Submitted response.
	id      messages.AppID
	mayFail bool
}

func (s *simulation) addNodes() {
	for i := range pickItem(s, 2, 2, 3, 4) {
		b := Node(messages.NodeName(fmt.Sprint("n", i+1))).CPU(4).Mem("8G").Rack(messages.Rack(fmt.Sprint("r", i%2+1)))
		switch {
		case i == 0:
			b = b.GPUs(4).Label("disk", "ssd").Resource("licence", 4)
		case i == 1:
			b = b.MaxLoad(8)
		case s.drawOneIn(3):
			b = b.MaxStartsPerSecond(2)
		}
		s.bootHost(b)
	}
	s.bootHost(Node("s1").CPU(4).Mem("8G").Rack("r1").Partition(specialPartition))
	s.originalHosts = slices.Clone(s.hosts)
}

func (s *simulation) generateConfig() string {
	pickLimit := func() string {
		return pickItem(s, "", "", ", max: {cpu: 4}", ", max: {mem: 8G}", ", user_max: {cpu: 4}", ", max_running_apps: 2",
			", max_running_apps_per_user: 1", ", user_limit: {min_percent: 50, factor: 2}",
			", preemptible: false", ", size_based_weight: true", ", budget: {cpu_hours: 0.001}",
			", user_budget: {cpu_hours: 0.002, gpu_hours: 0}")
	}
	return fmt.Sprintf(`
policy: %s
placement: %s
locality: {mode: %s, host: 1s, rack: 1s, host_threshold: 0.5, rack_threshold: 0.5, node_delay: 2}
reservations: {mode: %s, backfill: %t}
preemption: {enabled: %t, mode: %s, grace: 1s, interval: 1s, round_fraction: 1, termination_factor: 1}
partitions: {special: {shared: %t}}
channels: [{name: chat, webhook: "https://chat.invalid"}]
min_timeout: 1s
share_timeout: %s
rules: [{kind: specified, create: true}, {queue: default}]
queues:
  - {name: default%s}
  - {name: etl, min: 40%%%s, queues: [{name: daily, min: 60%%, policy: fifo%s}, {name: adhoc, min: 40%%%s}]}
  - {name: ml, weight: %d, min: 30%%%s}
  - {name: users, template: {max: {cpu: 6}}}
%s`,
		pickItem(s, "default", "fairshare", "drf", "fair", "capacity"), pickItem(s, "spread", "pack"),
		pickItem(s, "time", "opportunities", "capacity"),
		pickItem(s, "fair", "capacity", "off"), s.drawOneIn(2), !s.drawOneIn(4), pickItem(s, "starvation", "ideal"),
		s.drawOneIn(2), pickItem(s, "never", "2s"),
		pickLimit(), pickItem(s, "", ", max: 75%", ", max: {cpu: 5}", ", user_max: {cpu: 5}"), pickLimit(), pickLimit(),
		1+s.IntN(3), pickLimit(), pickItem(s, "", "  - {name: spare}"))
}

// generateJob returns a random job, and whether it is expected to succeed.
func (s *simulation) generateJob() (b JobBuilder, mustSucceed bool) {
	b = Job(fmt.Sprint("job", len(s.jobs))).As(pickItem[messages.UserName](s, "ann", "bob")).
		Queue(pickItem(s, simulatedQueues...)).Grace(time.Second).With(s.addSubscription)
	b = b.Runs(s.drawDuration(pickItem(s, 10*time.Millisecond, 3*time.Second, 12*time.Second))).
		Lingers(pickItem(s, 0, 0, 300*time.Millisecond, time.Hour))
	switch s.IntN(6) {
	case 0:
		b = b.Gang().Tasks(2 + s.IntN(2)).MaxPerNode(pickItem(s, 0, 0, 2))
	case 1:
		b = b.Master().CPU(0.5).Runs(s.drawDuration(10 * time.Second)).
			With(func(spec *messages.JobSpec) { spec.MaxAttempts, spec.KeepContainers = 2, s.drawOneIn(2) }).
			MasterTimeout(pickItem(s, 0, 10*time.Minute))
	case 2:
		b = b.CPU(3).Mem("4G").Tasks(1 + s.IntN(2))
	case 3:
		if s.drawOneIn(3) {
			// These tasks are short and numerous enough to be granted in chains.
			runTime := pickItem(s, 5*time.Millisecond, 20*time.Millisecond, 60*time.Millisecond)
			b = b.Tasks(60 + s.IntN(60)).Runs(runTime).CPU(pickItem(s, 1.0, 3)).MaxParallel(pickItem(s, 0, 1, 2))
			break
		}
		fallthrough
	default:
		b = b.Tasks(1 + s.IntN(pickItem(s, 6, 6, 6, 6, 6, 24)))
		b = s.addConstraint(b.CPU(pickItem(s, 0.5, 1, 2)).Mem(pickItem(s, "256M", "1G", "3G")))
	}
	b = b.With(s.varyLaunchSpec)
	switch s.IntN(12) {
	case 0:
		// A gang member that was stopped before it started can still fail in a later attempt.
		return b.Exits(1, 0).Retries(1), !b.submit.Spec.IsGang
	case 1:
		return b.Exits(1).Retries(s.IntN(2)), false
	case 2:
		return b.Timeout(2 * time.Second), false
	case 3:
		return b.OnLost(messages.LostFail), false
	case 4, 5:
		return b.Timeout(15 * time.Second), true
	case 6:
		return b.Priority(messages.Priority(s.IntN(5) - 2)), true
	case 11:
		// Only n1 has GPUs, labels and licences, so a job that requires them could not end if n1 were excluded.
		if spec := b.Spec(); spec.Size.GPU == 0 && spec.Size.CustomAmounts.IsZero() && len(spec.RequiredLabels) == 0 {
			return b.LeavesFilesOn("n1").Retries(1), false
		}
	}
	return b, true
}

// varyLaunchSpec randomly adds to spec a commands file, or an environment large enough to be sent as a shared spec.
func (s *simulation) varyLaunchSpec(spec *messages.JobSpec) {
	if s.drawOneIn(4) {
		spec.Process.Env = append(spec.Process.Env, "PADDING="+strings.Repeat("x", 5<<10))
	}
	if s.drawOneIn(6) {
		spec.Process.Image = &messages.Image{Reference: simulatedImage}
	}
	spec.IsAllocation = spec.IsGang && s.drawOneIn(3)
	if !spec.HasMaster && !spec.IsAllocation && s.drawOneIn(4) {
		spec.Process.Command, spec.Commands = nil, slices.Repeat([]string{"task"}, int(spec.TaskCount()))
	}
}

func (s *simulation) addConstraint(b JobBuilder) JobBuilder {
	switch s.IntN(16) {
	case 0:
		return b.PreferHosts(s.pickHost().Name())
	case 1:
		return b.PreferRacks("r2")
	case 2:
		return b.PreferHosts("n2").StrictLocality()
	case 3:
		return b.AvoidHosts("n1")
	case 4:
		return b.Partition(specialPartition)
	case 5:
		return b.Require("disk", "ssd")
	case 6:
		return b.GPUs(1 + s.IntN(2))
	case 7:
		return b.Resource("licence", 2)
	case 8:
		return b.MaxParallel(2)
	case 9:
		return b.MaxPerNode(1)
	}
	return b
}

func (s *simulation) submitJob() {
	b, mustSucceed := s.generateJob()
	b, mayFail := s.addJobControl(b)
	mustSucceed = mustSucceed && !mayFail
	b = b.With(func(spec *messages.JobSpec) {
		spec.Process.AttachStdin = spec.TaskCount() == 1 && len(spec.Array) == 0 && s.drawOneIn(3)
	})
	if dependency := s.pickRecentJob(); dependency != nil && s.drawOneIn(6) {
		switch s.IntN(3) {
		case 0:
			b = b.AfterAny(s.App(dependency.id))
		case 1:
			b, mustSucceed = b.After(s.App(dependency.id)), false
		default:
			b, mustSucceed = b.AfterFailure(s.App(dependency.id)), false
		}
	}
	s.trackSubmission(b, &simulatedJob{mayFail: !mustSucceed || b.submit.Spec.Process.AttachStdin})
}

// trackSubmission submits b, and stores the resulting id in job.
func (s *simulation) trackSubmission(b JobBuilder, job *simulatedJob) {
	s.jobs = append(s.jobs, job)
	s.requestWithRetry(messages.Queues, s.buildSubmitRequest(b), func(response messages.Message) {
		if submitResponse, isAccepted := response.(*messages.Submitted); isAccepted {
			job.id = submitResponse.App
		}
	})
}

// pickRecentJob returns a random job among the last four, which are probably still live. It returns nil if the selected
// job has no id yet.
func (s *simulation) pickRecentJob() *simulatedJob {
	if len(s.jobs) == 0 {
		return nil
	}
	if job := pickItem(s, s.jobs[max(0, len(s.jobs)-4):]...); job.id != 0 {
		return job
	}
	return nil
}

func (s *simulation) sendToRecentJob(buildRequest func(*simulatedJob) messages.Message) {
	if job := s.pickRecentJob(); job != nil {
		s.simulator.Request(job.id.Address(), buildRequest(job), nil)
	}
}

// sendQueries sends the read-only requests that a user may send at any time. A dry run inserts a job into the
// planner's view, and must remove it completely.
func (s *simulation) sendQueries() {
	b, _ := s.generateJob()
	s.simulator.Request(messages.PlannerAt(0), pickItem[messages.Message](s,
		&messages.Explain{Spec: new(b.Spec()), CheckFitOnly: s.drawOneIn(2)},
		&messages.ListQueues{Partition: pickItem(s, "", specialPartition, "unknown")},
		&messages.ListNodes{},
	), nil)
	s.simulator.Request(messages.Apps, &messages.ListApps{}, nil)
	s.sendToRecentJob(func(job *simulatedJob) messages.Message {
		return pickItem[messages.Message](s, &messages.Explain{App: job.id}, &messages.ShowApp{},
			&messages.ListTasks{Limit: 10})
	})
}

func (s *simulation) retryJobs() {
	// An every-node run may have been cancelled because its node was removed permanently; a retry would wait forever.
	failedApps := slices.DeleteFunc(slices.Clone(s.auditor.appsInOrder), func(app *trackedApp) bool {
		return app.archivedState == nil || app.hasSucceeded || app.archivedState.Summary.Trigger != "" &&
			app.spec.HasStrictLocality
	})
	scope := messages.RetryScope{ShouldHold: s.drawOneIn(8)}
	if s.drawOneIn(3) {
		scope.Tasks = messages.NewIndexList([]messages.TaskIndex{messages.TaskIndex(s.IntN(3))})
	}
	if len(failedApps) > 0 {
		s.simulator.Request(messages.Queues, &messages.RetryArchivedApp{
			RequestingUser: Admin, State: *pickItem(s, failedApps...).archivedState, Scope: scope,
		}, nil)
	}
	s.sendToRecentJob(func(*simulatedJob) messages.Message { return &messages.Retry{RequestingUser: Admin, Scope: scope} })
}

func (s *simulation) generateResize(task messages.TaskIndex) *messages.Resize {
	size := messages.Resources{CPU: pickItem[messages.Millicores](s, 0, 250, 2000, 3000), Mem: pickItem(s, 0, 128,
		4*messages.GiB)}
	return &messages.Resize{RequestingUser: Admin, Task: task, Size: size}
}

func (s *simulation) chooseOutcome(task *Task) Outcome {
	if task.Container.MasterToken != "" {
		s.startMaster(task)
	}
	outcome := parseOutcome(task)
	if s.isExitDisabled(task) {
		outcome.After = messages.Never
	}
	return outcome
}
