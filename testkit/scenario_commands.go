package testkit

import (
	"cmp"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// scenarioCommands maps each command name to its handler. A handler returns the cluster's rejection, which is printed.
var scenarioCommands = map[string]func(*scenario) error{
	"cluster": wrapInfallibleAction((*scenario).configureCluster),
	"apply":   func(s *scenario) error { return s.cluster.Apply(s.data.Input) },
	"node":    wrapInfallibleAction((*scenario).addNode),
	"submit":  (*scenario).submitJob,
	"exit":    wrapInfallibleAction((*scenario).exitTasks),
	"advance": wrapInfallibleAction(func(s *scenario) { s.cluster.Advance(s.parseDuration(s.popPositionalArg("a duration"))) }),

	"cancel": func(s *scenario) error { return s.popApp().Cancel() },
	"retry":  func(s *scenario) error { return s.popApp().Retry() },
	"move":   func(s *scenario) error { return s.popApp().Move(messages.QueuePath(s.popPositionalArg("a queue"))) },
	"priority": func(s *scenario) error {
		return s.popApp().SetPriority(messages.Priority(s.parseInt(s.popPositionalArg("a number"))))
	},
	"resize": func(s *scenario) error {
		return s.popApp().Resize(s.popInt("task"), s.popResources(messages.Resources{}))
	},

	"drain": wrapInfallibleAction(func(s *scenario) {
		s.popHost().Drain(s.parseDuration(cmp.Or(s.popString("deadline"),
			"never")))
	}),
	"resume": wrapHostAction((*Host).Resume),
	"remove": wrapHostAction((*Host).Remove),

	"crash-server":   wrapInfallibleAction(func(s *scenario) { s.cluster.CrashServer() }),
	"restart-server": wrapInfallibleAction(func(s *scenario) { s.cluster.RestartServer() }),
	"crash-agent":    wrapHostAction((*Host).CrashAgent),
	"restart-agent":  wrapHostAction((*Host).RestartAgent),
	"crash-keeper":   wrapHostAction((*Host).CrashKeeper),
	"power-off":      wrapHostAction((*Host).PowerOff),
	"wipe":           wrapHostAction((*Host).Wipe),
	"cut-off":        wrapHostAction((*Host).CutOff),
	"reconnect":      wrapHostAction((*Host).Reconnect),
	"panic":          wrapInfallibleAction((*scenario).injectPanic),

	"show":    wrapInfallibleAction((*scenario).showApp),
	"why":     wrapInfallibleAction((*scenario).showReasons),
	"nodes":   wrapInfallibleAction((*scenario).showNodes),
	"queues":  wrapInfallibleAction((*scenario).showQueues),
	"at-rest": wrapInfallibleAction(func(s *scenario) { s.cluster.CheckAtRest(); s.printf("at rest") }),
}

// wrapInfallibleAction adapts an action that cannot be rejected to a command handler.
func wrapInfallibleAction(run func(*scenario)) func(*scenario) error {
	return func(s *scenario) error {
		run(s)
		return nil
	}
}

func wrapHostAction(run func(*Host)) func(*scenario) error {
	return wrapInfallibleAction(func(s *scenario) { run(s.popHost()) })
}

func (s *scenario) configureCluster() {
	if s.cluster != nil {
		s.Fatalf("cluster must be the first command of its file")
	}
	options := []Option{Config(s.data.Input)}
	if planners := s.popInt("planners"); planners > 0 {
		options = append(options, Planners(planners))
	}
	if timeout := s.parseDuration(s.popString("node-timeout")); timeout > 0 {
		options = append(options, NodeTimeout(timeout))
	}
	s.startCluster(options...)
	s.printf("ready")
}

func (s *scenario) popLabels(key string) (labels []messages.Label) {
	for _, pair := range s.popList(key) {
		key, value, _ := strings.Cut(pair, ":")
		labels = append(labels, messages.Label{Key: key, Value: value})
	}
	return labels
}

func (s *scenario) addNode() {
	b := Node(messages.NodeName(s.popPositionalArg("a name"))).
		Rack(messages.Rack(s.popString("rack"))).Partition(messages.Partition(s.popString("partition")))
	b.settings.Info.Capacity, b.settings.Info.Labels = s.popResources(b.settings.Info.Capacity), s.popLabels("labels")
	view := s.cluster.Add(b).View()
	s.printf("%s %s", view.Info.Name, view.State)
}

func convertNames[N ~string](nameStrings []string) (names []N) {
	for _, nameString := range nameStrings {
		names = append(names, N(nameString))
	}
	return names
}

func (s *scenario) submitJob() error {
	name := s.popPositionalArg("a name")
	b := Job(name).With(func(spec *messages.JobSpec) {
		spec.Queue, spec.Partition = messages.QueuePath(s.popString("queue")), messages.Partition(s.popString("partition"))
		spec.Size, spec.Priority, spec.IdempotencyKey = s.popResources(spec.Size),
			messages.Priority(s.popInt("priority")), s.popString("key")
		spec.RequestedTaskCount = int32(s.popInt("tasks"))
		spec.MaxParallel, spec.MaxPerNode = int32(s.popInt("max-parallel")), int32(s.popInt("max-per-node"))
		spec.MaxRetries, spec.LossPolicy, spec.IsGang = int32(s.popInt("retries")),
			messages.OnLost(s.popString("on-lost")), s.popFlag("gang")
		spec.PreferredHosts = convertNames[messages.NodeName](s.popList("prefer-host"))
		spec.AvoidedHosts = convertNames[messages.NodeName](s.popList("avoid-host"))
		spec.PreferredRacks, spec.HasStrictLocality = convertNames[messages.Rack](s.popList("prefer-rack")),
			s.popFlag("strict-locality")
		spec.RequiredLabels, spec.Process.Timeout = s.popLabels("require"), s.parseDuration(s.popString("timeout"))
	})
	if user := s.popString("user"); user != "" {
		b = b.As(messages.UserName(user))
	}
	if graceText := s.popString("grace"); graceText != "" {
		b = b.Grace(s.parseDuration(graceText))
	}
	if runs := s.popString("runs"); runs != "" {
		b = b.Runs(s.parseDuration(runs))
	}
	var codes []int
	for _, code := range s.popList("exits") {
		codes = append(codes, s.parseInt(code))
	}
	b = b.Exits(codes...).Lingers(s.parseDuration(s.popString("lingers")))
	for _, dependency := range s.popList("after") {
		b = b.After(s.getApp(dependency))
	}
	for _, dependency := range s.popList("after-any") {
		b = b.AfterAny(s.getApp(dependency))
	}
	app, err := s.cluster.TrySubmit(b)
	if err == nil {
		s.apps[name] = app
		s.printf("%s is %s", name, app.State())
	}
	return err
}

func (s *scenario) exitTasks() {
	app, code := s.popApp(), s.popInt("code")
	if task := s.popString("task"); task != "" {
		app.Exit(s.parseInt(task), code)
	} else {
		app.ExitAll(code)
	}
}

func (s *scenario) injectPanic() {
	name := s.popPositionalArg("a job's name, or an actor such as link/n1")
	actors := s.cluster.simulator.Addresses()
	for _, host := range s.cluster.hosts {
		actors = append(actors, host.Name().Address())
	}
	for _, actor := range actors {
		if app := s.apps[name]; actor.String() == name || app != nil && app.ID.Address() == actor {
			s.cluster.Panic(actor)
			s.printf("%s restarted", actor)
			return
		}
	}
	s.Fatalf("unknown actor %q; use one of %v", name, actors)
}

func (s *scenario) showApp() {
	summary := s.popApp().Summary()
	s.printf("%s %s", summary.Name, summary.State)
	for state := messages.Pending; state <= messages.Cancelled; state++ {
		if count := *summary.Counts.CounterFor(state); count > 0 {
			s.printf("  %d %s", count, state)
		}
	}
	if summary.Message != "" {
		s.printf("  %s", summary.Message)
	}
}

func (s *scenario) showReasons() {
	for _, reason := range s.popApp().Why().Reasons {
		s.printf("%s: %s", reason.Code, reason.Message)
	}
}

func (s *scenario) showNodes() {
	for _, node := range s.cluster.Nodes() {
		s.printf("%s %s used=(%s) reserved=(%s)", node.Info.Name, node.State, node.UsedResources, node.ReservedResources)
	}
}

func (s *scenario) showQueues() {
	for _, queue := range s.cluster.Queues() {
		s.printf("%s used=(%s) pending=(%s)", queue.Path, queue.UsedResources, queue.PendingResources)
	}
}
