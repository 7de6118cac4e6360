package testkit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Admin is the user who submits jobs by default, and who sends administrative commands.
const Admin messages.UserName = "admin"

var adminCaller = messages.Caller{User: Admin, IsAdmin: true}

// A simulated task reads its behaviour from these environment variables, which propagate identically through jobs,
// triggers and application masters' asks.
const (
	runDurationVariable = "TESTKIT_RUNS"
	exitCodesVariable   = "TESTKIT_EXITS"
	exitDelayVariable   = "TESTKIT_LINGERS"
	leavesFilesVariable = "TESTKIT_LEAVES_FILES_ON"
)

// JobBuilder describes a job. Each method returns a modified copy.
type JobBuilder struct {
	submit *messages.Submit
	err    error
}

// Job describes a job with one task of the default size, which runs until the test makes it exit.
func Job(name string) JobBuilder {
	return JobBuilder{submit: &messages.Submit{
		Caller: adminCaller, RequestingUser: Admin,
		Spec: messages.JobSpec{Name: name, Process: messages.Process{Command: []string{"task"},
			GracePeriod: messages.DefaultGrace}},
	}}
}

// With applies change to a copy of the job specification.
func (b JobBuilder) With(change func(*messages.JobSpec)) JobBuilder {
	b.submit = messages.Clone(b.submit)
	change(&b.submit.Spec)
	return b
}

// Spec returns a copy of the job specification.
func (b JobBuilder) Spec() messages.JobSpec { return messages.Clone(b.submit).Spec }

// User submits the job as a non-admin user, who therefore needs access to the queue.
func (b JobBuilder) User(user messages.UserName, groups ...messages.GroupName) JobBuilder {
	b.submit = messages.Clone(b.submit)
	b.submit.Caller, b.submit.RequestingUser = messages.Caller{User: user, Groups: groups}, user
	return b
}

// As makes Admin submit the job on behalf of user, which bypasses queue access control.
func (b JobBuilder) As(user messages.UserName) JobBuilder {
	b = b.User(user)
	b.submit.Caller.IsAdmin, b.submit.RequestingUser = true, Admin
	return b
}

func (b JobBuilder) withAmount(name messages.ResourceName, amountText string) JobBuilder {
	b.submit = messages.Clone(b.submit)
	setAmount(&b.submit.Spec.Size, name, amountText, &b.err)
	return b
}

// CPU sets --cpu, the number of cores per task.
func (b JobBuilder) CPU(cores float64) JobBuilder {
	return b.withAmount(messages.CPU, fmt.Sprint(cores))
}

// Mem sets --mem, the memory per task, such as "1G".
func (b JobBuilder) Mem(size string) JobBuilder { return b.withAmount(messages.Mem, size) }

// GPUs sets --gpu, the number of GPUs per task.
func (b JobBuilder) GPUs(count int) JobBuilder { return b.Resource(messages.GPU, count) }

// Resource sets --resource, the amount of a custom resource per task.
func (b JobBuilder) Resource(name messages.ResourceName, count int) JobBuilder {
	return b.withAmount(name, fmt.Sprint(count))
}

// Queue sets --queue.
func (b JobBuilder) Queue(path messages.QueuePath) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.Queue = path })
}

// Priority sets --priority.
func (b JobBuilder) Priority(priority messages.Priority) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.Priority = priority })
}

// Tasks sets --tasks.
func (b JobBuilder) Tasks(count int) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.RequestedTaskCount = int32(count) })
}

// MaxParallel sets --max-parallel.
func (b JobBuilder) MaxParallel(count int) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.MaxParallel = int32(count) })
}

// MaxPerNode sets --max-per-node.
func (b JobBuilder) MaxPerNode(count int) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.MaxPerNode = int32(count) })
}

// Retries sets --retries.
func (b JobBuilder) Retries(count int) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.MaxRetries = int32(count) })
}

// Timeout sets --timeout.
func (b JobBuilder) Timeout(d time.Duration) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.Process.Timeout = d })
}

// Grace sets --grace.
func (b JobBuilder) Grace(d time.Duration) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.Process.GracePeriod = d })
}

// OnLost sets --on-lost.
func (b JobBuilder) OnLost(policy messages.OnLost) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.LossPolicy = policy })
}

// After adds an --after dependency on app.
func (b JobBuilder) After(app *App) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.Dependencies = append(s.Dependencies, messages.Dependency{App: app.ID}) })
}

// AfterAny adds an --after-any dependency on app.
func (b JobBuilder) AfterAny(app *App) JobBuilder {
	return b.With(func(s *messages.JobSpec) {
		s.Dependencies = append(s.Dependencies, messages.Dependency{App: app.ID, AcceptsAnyOutcome: true})
	})
}

// Gang sets --gang.
func (b JobBuilder) Gang() JobBuilder { return b.With(func(s *messages.JobSpec) { s.IsGang = true }) }

// PreferHosts sets --prefer-host.
func (b JobBuilder) PreferHosts(hosts ...messages.NodeName) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.PreferredHosts = hosts })
}

// PreferRacks sets --prefer-rack.
func (b JobBuilder) PreferRacks(racks ...messages.Rack) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.PreferredRacks = racks })
}

// StrictLocality sets --strict-locality.
func (b JobBuilder) StrictLocality() JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.HasStrictLocality = true })
}

// AvoidHosts sets --avoid-host.
func (b JobBuilder) AvoidHosts(hosts ...messages.NodeName) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.AvoidedHosts = hosts })
}

// Partition sets --partition.
func (b JobBuilder) Partition(partition messages.Partition) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.Partition = partition })
}

// Require adds a --require label.
func (b JobBuilder) Require(key, value string) JobBuilder {
	return b.With(func(s *messages.JobSpec) {
		s.RequiredLabels = append(s.RequiredLabels, messages.Label{Key: key, Value: value})
	})
}

// Master sets --master. The test sends the application master's requests through App.Master.
func (b JobBuilder) Master() JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.HasMaster = true })
}

// Unmanaged is like Master, for an application master that runs outside the cluster and uses no container.
func (b JobBuilder) Unmanaged() JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.HasMaster, s.IsUnmanaged = true, true })
}

// Attempts sets --attempts.
func (b JobBuilder) Attempts(count int) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.MaxAttempts = int32(count) })
}

// KeepContainers sets --keep-containers.
func (b JobBuilder) KeepContainers() JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.KeepContainers = true })
}

// MasterTimeout sets --master-timeout.
func (b JobBuilder) MasterTimeout(timeout time.Duration) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.MasterTimeout = timeout })
}

// Key sets --key, the idempotency key. By default a unique key is generated, so a resent request creates no duplicate.
func (b JobBuilder) Key(key string) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.IdempotencyKey = key })
}

func (b JobBuilder) withEnv(name, value string) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.Process.Env = append(s.Process.Env, name+"="+value) })
}

// Runs makes each task exit after running for d.
func (b JobBuilder) Runs(d time.Duration) JobBuilder {
	return b.withEnv(runDurationVariable, d.String())
}

// Exits sets the exit code of each attempt of a task that has Runs. The last code applies to all later attempts.
func (b JobBuilder) Exits(codes ...int) JobBuilder {
	return b.withEnv(exitCodesVariable, strings.Trim(fmt.Sprint(codes), "[]"))
}

// Lingers sets each task's exit delay after a stop signal to d, or to the job's grace period if that is shorter.
func (b JobBuilder) Lingers(d time.Duration) JobBuilder {
	return b.withEnv(exitDelayVariable, d.String())
}

// LeavesFilesOn simulates a missing submit directory on node: each task there leaves files in its fallback directory.
func (b JobBuilder) LeavesFilesOn(node messages.NodeName) JobBuilder {
	return b.withEnv(leavesFilesVariable, string(node))
}

// parseOutcome decodes the environment variables that Runs, Exits, Lingers and LeavesFilesOn set.
func parseOutcome(task *Task) Outcome {
	outcome := Outcome{After: messages.Never}
	for _, entry := range task.Process.Env {
		switch name, value, _ := strings.Cut(entry, "="); name {
		case runDurationVariable:
			outcome.After, _ = time.ParseDuration(value)
		case exitDelayVariable:
			outcome.Linger, _ = time.ParseDuration(value)
		case leavesFilesVariable:
			outcome.LeavesFiles = outcome.LeavesFiles || value == string(task.Machine.Info().Name)
		case exitCodesVariable:
			codes := slices.Insert(strings.Fields(value), 0, "0")
			code, _ := strconv.Atoi(codes[min(max(1, int(task.Container.Attempt)), len(codes)-1)])
			outcome.ExitCode = int32(code)
		}
	}
	return outcome
}

func (c *Cluster) getOutcome(task *Task) Outcome {
	if fault := c.auditor.hosts[task.Machine].launchFault; fault != "" {
		return Outcome{Fault: fault}
	}
	return c.decideOutcome(task)
}
