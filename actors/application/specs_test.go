package application_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const variableBytes = 100_000

var largeVariable = "LARGE=" + strings.Repeat("x", variableBytes)

func addLargeVariable(spec *messages.JobSpec) {
	spec.Process.Env = append(spec.Process.Env, largeVariable)
}

func buildCommandsJob(lineCount int) JobBuilder {
	return Job("commands").CPU(0.01).Mem("1M").With(addLargeVariable).With(func(spec *messages.JobSpec) {
		spec.Process.Command = nil
		for index := range lineCount {
			spec.Commands = append(spec.Commands, fmt.Sprint("line ", index))
		}
	})
}

// countCopies returns the total size of the messages that probe recorded, divided by variableBytes.
func countCopies[M messages.Message](probe *Probe[M]) int {
	byteCount := 0
	for _, delivery := range probe.Seen {
		byteCount += delivery.Message.ProtoSize()
	}
	return byteCount / variableBytes
}

func assertCommandsRun(t *testing.T, app *App, lineCount int) {
	t.Helper()
	testutil.AssertEqual(t, "the started tasks", len(app.Started()), lineCount)
	for _, task := range app.Started() {
		expected := []string{"sh", "-c", fmt.Sprint("line ", task.Container.Task)}
		if !slices.Equal(task.Process.Command, expected) || !slices.Contains(task.Process.Env, largeVariable) {
			t.Fatalf("task %d runs %q with %d variables", task.Container.Task, task.Process.Command, len(task.Process.Env))
		}
	}
}

func TestEnvironmentIsSentOnceToEachNode(t *testing.T) {
	c := New(t)
	c.AddMany(2, Node("n").CPU(0.2))
	expectedContainers, commands := Watch[*messages.ExpectedContainers](c, nil), Watch[*messages.NodeCommands](c, nil)
	app := c.Submit(buildCommandsJob(50))
	for index := range 10 {
		app.Exit(index, 0)
	}
	c.RestartServer()
	assertCommandsRun(t, app, 50)
	testutil.AssertEqual(t, "the copies sent to links", countCopies(expectedContainers), 0)
	testutil.AssertEqual(t, "the copies sent to nodes", countCopies(commands), 2)
}

func TestNodeReleasesSpecOfEndedJob(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	releases := Watch(c, func(delivery Sent[*messages.NodeCommands]) bool { return len(delivery.Message.ReleasedSpecs) > 0 })
	app := c.Submit(buildCommandsJob(2))
	app.Exit(0, 0)
	testutil.AssertEqual(t, "the releases while a task runs", len(releases.Seen), 0)
	app.Exit(1, 0)
	testutil.AssertEqual(t, "the releases at the end", len(releases.Seen), 1)
}

func TestBytesInFlightDoNotGrowWithNodes(t *testing.T) {
	const nodeCount, maxCopies = 150, 8<<20/variableBytes + 1
	c := New(t)
	c.AddMany(nodeCount, Node("n"))
	delayedCommands := Intercept(c, func(delivery Sent[*messages.NodeCommands]) bool {
		return len(delivery.Message.Containers) > 0
	})
	app := c.Submit(Job("wide").Tasks(nodeCount).MaxPerNode(1).With(addLargeVariable))
	if copyCount := countCopies(delayedCommands); copyCount > maxCopies {
		t.Errorf("%d copies of the environment are in flight, expected at most %d", copyCount, maxCopies)
	}
	delayedCommands.Release()
	testutil.AssertEqual(t, "the running tasks", len(app.Running()), nodeCount)
}

func TestUnreachableNodesDoNotHoldTransferBudget(t *testing.T) {
	const nodeCount, unreachableCount = 100, 90
	c := New(t)
	for _, host := range c.AddMany(nodeCount, Node("n"))[:unreachableCount] {
		host.CutOff()
	}
	app := c.Submit(Job("wide").Tasks(nodeCount).MaxPerNode(1).With(addLargeVariable))
	c.Advance(6 * time.Second)
	testutil.AssertEqual(t, "the running tasks", len(app.Running()), nodeCount-unreachableCount)
}

func TestOlderNodeGetsWholeProcessesInBoundedBatches(t *testing.T) {
	c := New(t)
	snapshots := Intercept[*messages.NodeSnapshot](c, nil)
	c.Add(Node("n"))
	snapshots.Seen[0].Message.Info.Features &^= messages.FeatureTaskCommand
	snapshots.Release()
	commands := Watch[*messages.NodeCommands](c, nil)
	app := c.Submit(buildCommandsJob(50))
	assertCommandsRun(t, app, 50)
	for _, delivery := range commands.Seen {
		hasNoOverride := func(c messages.Container) bool { return c.ProcessOverride == nil }
		lacksProcess := slices.ContainsFunc(delivery.Message.Containers, hasNoOverride)
		if size := delivery.Message.ProtoSize(); lacksProcess || size > 2<<20 {
			t.Errorf("NodeCommands has %d bytes and lacksProcess=%t, expected at most 2 MiB and false", size, lacksProcess)
		}
	}
}

func TestGangHostsAreSentOnlyForStartAndFollowNewAttempt(t *testing.T) {
	c := New(t)
	hosts := c.AddMany(3, Node("n"))
	expectedContainers := Watch(c, func(delivery Sent[*messages.ExpectedContainers]) bool {
		return delivery.Message.Process != nil && len(delivery.Message.Process.Env) > 0
	})
	app := c.Submit(Job("gang").Gang().Tasks(2).MaxPerNode(1))
	for _, host := range hosts {
		if len(host.Running()) > 0 {
			host.Drain(0)
			break
		}
	}
	c.Advance(time.Minute)
	expected := fmt.Sprintf("HEDDLE_GANG_HOSTS=%s,%s", app.Process(0).Machine.Name(), app.Process(1).Machine.Name())
	testutil.AssertEqual(t, "the started members", len(app.Started()), 4)
	if environment := app.Process(1).Process.Env; !slices.Contains(environment, expected) {
		t.Errorf("the environment is %q, expected %s", environment, expected)
	}
	testutil.AssertEqual(t, "the host lists sent to links", len(expectedContainers.Seen), 0)
}

func TestWorkerEnvironmentIsStoredOnce(t *testing.T) {
	c := New(t)
	c.Add(Node("n").CPU(0.5))
	app := c.Submit(Job("master").Master().CPU(0.01).Mem("1M"))
	master := app.Master()
	master.Ask(1, Job("worker").Tasks(40).CPU(0.01).Mem("1M").With(addLargeVariable))
	master.Ask(1, Job("replacement").Tasks(1).CPU(0.01).Mem("1M").Timeout(time.Hour))
	journalBytes := 0
	for _, record := range c.World().Records(app.ID.Address()) {
		journalBytes += len(record.Body)
	}
	testutil.AssertEqual(t, "the copies in the journal", journalBytes/variableBytes, 1)
	for index, task := range app.Running() {
		isLarge := task.Container.Task >= 1 && task.Container.Task <= 40
		testutil.AssertEqual(t, fmt.Sprint("the environment of container ", index),
			slices.Contains(task.Process.Env, largeVariable), isLarge)
	}
	testutil.AssertEqual(t, "the last worker's timeout", app.Process(41).Process.Timeout, time.Hour)
}

func TestWorkerStartsAfterRestartWithProcessOfItsAsk(t *testing.T) {
	for _, usesFirstReleaseFormat := range []bool{false, true} {
		c := New(t)
		c.Add(Node("n"))
		app := c.Submit(Job("master").Master())
		master := app.Master()
		lostCommands := Intercept[*messages.NodeCommands](c, nil)
		master.Ask(1, Job("worker").Tasks(2).With(addLargeVariable))
		// These requests replace the ask, and their total size triggers a checkpoint.
		for range 5 {
			master.Ask(1, Job("replacement").CPU(100).With(func(spec *messages.JobSpec) {
				spec.Process.Env = []string{strings.ToLower(largeVariable)}
			}))
		}
		c.CrashServer()
		if usesFirstReleaseFormat {
			copyWorkerSpecsIntoGrants(t, c.World().Records(app.ID.Address()))
		}
		lostCommands.Stop()
		c.RestartServer()
		c.Advance(time.Minute)
		testutil.AssertEqual(t, "the worker has its environment", slices.Contains(app.Process(2).Process.Env, largeVariable), true)
	}
}

// copyWorkerSpecsIntoGrants rewrites a job's checkpoint, which must have live workers, as the first release stored it.
func copyWorkerSpecsIntoGrants(t *testing.T, records []messages.Record) {
	var state messages.AppState
	if err := state.Unmarshal(records[0].Body); err != nil || len(state.WorkerSpecs) != 1 {
		t.Fatalf("the checkpoint has %d worker specs: %v", len(state.WorkerSpecs), err)
	}
	for i := range state.LiveGrants {
		if grant := &state.LiveGrants[i]; grant.WorkerDigest != 0 {
			grant.ProcessOverride, grant.WorkerDigest = state.WorkerSpecs[0].Process, 0
		}
	}
	state.WorkerSpecs = nil
	records[0].Body = messages.Encode(&state)
}

func TestMasterCannotStoreUnboundedAsks(t *testing.T) {
	c := New(t)
	master := c.Submit(Job("master").Unmanaged()).Master()
	var allocateRequest messages.Allocate
	ask := Job("worker").With(addLargeVariable).Ask(0)
	for key := range messages.AskKey(messages.MaxMasterBytes/variableBytes + 1) {
		ask.Ask.Key = key
		allocateRequest.Asks = append(allocateRequest.Asks, ask)
	}
	if _, err := master.Allocate(allocateRequest); err == nil || messages.AsFailure(err).Code != messages.CodeLimit {
		t.Errorf("the error is %v, expected the code %s", err, messages.CodeLimit)
	}
}
