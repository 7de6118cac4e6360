package testkit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/heddle-scheduler/heddle/messages"
)

// RunScenarios runs each file under dir as a subtest on a new cluster. A file is a list of commands, each followed by
// a line of four dashes and the expected output. docs/testing.md lists the commands, and `go test -rewrite` updates
// the expected output.
func RunScenarios(t *testing.T, dir string, options ...Option) {
	datadriven.Walk(t, dir, func(t *testing.T, path string) {
		s := &scenario{options: options, apps: map[string]*App{}}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.t, s.data = t, d
			return s.runCommand()
		})
	})
}

// scenario is the state of one scenario file. scenario implements T, and adds the file position to each failure.
type scenario struct {
	t       *testing.T
	data    *datadriven.TestData
	options []Option
	cluster *Cluster
	apps    map[string]*App
	// args lists the current command's unconsumed arguments.
	args   []datadriven.CmdArg
	output []string
}

func (s *scenario) Helper() { s.t.Helper() }

func (s *scenario) Fatalf(format string, args ...any) {
	s.t.Helper()
	s.data.Fatalf(s.t, format, args...)
}

func (s *scenario) printf(format string, args ...any) {
	s.output = append(s.output, fmt.Sprintf(format, args...))
}

func (s *scenario) runCommand() string {
	s.args, s.output = slices.Clone(s.data.CmdArgs), nil
	command, isKnown := scenarioCommands[s.data.Cmd]
	if !isKnown {
		s.Fatalf("unknown command %q; use one of %s",
			s.data.Cmd, strings.Join(slices.Sorted(maps.Keys(scenarioCommands)), ", "))
	}
	if s.cluster == nil && s.data.Cmd != "cluster" {
		s.startCluster()
	}
	err := command(s)
	if rejection, isRejected := errors.AsType[*messages.Failure](err); isRejected {
		s.printf("refused: %s", rejection.Message)
	}
	if len(s.args) > 0 {
		s.Fatalf("command %s does not accept argument %q", s.data.Cmd, s.args[0].Key)
	}
	return cmp.Or(strings.Join(s.output, "\n"), "no effects")
}

func (s *scenario) startCluster(options ...Option) {
	s.cluster = New(s, slices.Concat(s.options, options)...)
	s.cluster.onChange = func(line string) { s.printf("%s", line) }
}

// popPositionalArg consumes the next argument, which must be positional. description names it in the failure message.
func (s *scenario) popPositionalArg(description string) string {
	if len(s.args) == 0 || len(s.args[0].Vals) > 0 {
		s.Fatalf("command %s requires %s", s.data.Cmd, description)
	}
	value := s.args[0].Key
	s.args = s.args[1:]
	return value
}

// popOption consumes an argument of the form key or key=value, and returns its values.
func (s *scenario) popOption(key string) (values []string, isPresent bool) {
	index := slices.IndexFunc(s.args, func(arg datadriven.CmdArg) bool { return arg.Key == key })
	if index < 0 {
		return nil, false
	}
	values = s.args[index].Vals
	s.args = slices.Delete(s.args, index, index+1)
	return values, true
}

func (s *scenario) popFlag(key string) bool {
	_, isPresent := s.popOption(key)
	return isPresent
}

func (s *scenario) popList(key string) []string {
	values, _ := s.popOption(key)
	return values
}

func (s *scenario) popString(key string) string { return strings.Join(s.popList(key), ",") }

func (s *scenario) parseInt(numberText string) int {
	number, err := strconv.ParseInt(cmp.Or(numberText, "0"), 10, 32)
	if err != nil {
		s.Fatalf("%q is not a 32-bit integer", numberText)
	}
	return int(number)
}

func (s *scenario) popInt(key string) int { return s.parseInt(s.popString(key)) }

func (s *scenario) parseDuration(durationText string) time.Duration {
	d, err := messages.ParseDuration(cmp.Or(durationText, "0s"))
	if err != nil {
		s.Fatalf("%v", err)
	}
	return d
}

// popResources consumes the cpu, mem and gpu arguments, and returns size with those amounts replaced.
func (s *scenario) popResources(size messages.Resources) messages.Resources {
	var err error
	for _, name := range []messages.ResourceName{messages.CPU, messages.Mem, messages.GPU} {
		if amountText := s.popString(string(name)); amountText != "" {
			setAmount(&size, name, amountText, &err)
		}
	}
	s.cluster.requireNoError(err)
	return size
}

func (s *scenario) getApp(name string) *App {
	if s.apps[name] == nil {
		s.Fatalf("no job %q was submitted", name)
	}
	return s.apps[name]
}

func (s *scenario) popApp() *App { return s.getApp(s.popPositionalArg("a job's name")) }

func (s *scenario) popHost() *Host {
	return s.cluster.Host(messages.NodeName(s.popPositionalArg("a node's name")))
}
