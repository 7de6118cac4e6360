//go:build linux

package main

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// visitCommands calls visitCommand for every command that is not hidden, with the arguments that invoke it.
func visitCommands(visitCommand func(cmd *cobra.Command, arguments []string)) {
	walkCommands(newRootCommand(), func(cmd *cobra.Command) {
		if !cmd.Hidden {
			visitCommand(cmd, strings.Fields(cmd.CommandPath())[1:])
		}
	})
}

func TestEveryCommandHasHelpAndExample(t *testing.T) {
	t.Parallel()
	visitCommands(func(cmd *cobra.Command, arguments []string) {
		r := runHeddle(append(arguments, "--help")...)
		hasHelp := r.status == 0 && r.stderr == "" && strings.Contains(r.stdout, "Examples:")
		isComplete := cmd.Short != "" && cmd.Args != nil && strings.Contains(cmd.Example, cmd.CommandPath())
		if !hasHelp || !isComplete {
			t.Errorf("%s needs a Short, Args and an Example of itself: %s", cmd.CommandPath(), r)
		}
	})
}

func TestExamplesUseDefinedFlags(t *testing.T) {
	t.Parallel()
	invocationPattern := regexp.MustCompile(`\bheddle ([^|&;)\n]*)`)
	visitCommands(func(cmd *cobra.Command, _ []string) {
		for _, match := range invocationPattern.FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "$(", ";"), -1) {
			line, _, _ := strings.Cut(match[1], " -- ")
			target, remainingArgs, err := newRootCommand().Find(strings.Fields(line))
			if err != nil || target.HasSubCommands() {
				t.Errorf("an example of %s calls no command: %s", cmd.CommandPath(), match[0])
			}
			for _, word := range remainingArgs {
				if name, isFlag := strings.CutPrefix(word, "--"); isFlag && target.Flag(strings.Split(name, "=")[0]) == nil {
					t.Errorf("an example of %s has the unknown flag %s", cmd.CommandPath(), word)
				}
			}
		}
	})
}

func TestUsageErrorExitsWithStatus2(t *testing.T) {
	t.Parallel()
	visitCommands(func(cmd *cobra.Command, arguments []string) {
		r := runHeddle(append(arguments, "--no-such-flag")...)
		if r.status != exitUsage || r.stdout != "" || !strings.Contains(r.stderr, "--no-such-flag") {
			t.Errorf("%s with an unknown flag: %s", cmd.CommandPath(), r)
		}
		if !cmd.HasSubCommands() && cmd.ValidateArgs(nil) == nil {
			return
		}
		if r := runHeddle(arguments...); r.status != exitUsage || r.stdout != "" || r.stderr == "" {
			t.Errorf("%s with no arguments: %s", cmd.CommandPath(), r)
		}
	})
}

func TestEmptyListsPrintJSONArrays(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--nodes", "0")
	lists := [][]string{{"events", "--kind", "none"}, {"usage"}}
	visitCommands(func(cmd *cobra.Command, arguments []string) {
		if cmd.Name() == "list" {
			lists = append(lists, arguments)
		}
	})
	for _, arguments := range lists {
		if runAndDecodeJSON[[]json.RawMessage](s, arguments...) == nil {
			t.Errorf("%s printed null", arguments)
		}
		if r := runHeddle(append(arguments, "--json", "--context", s.getPath("none.json"))...); r.status != exitFailed ||
			r.stdout != "" {
			t.Errorf("%s without a cluster: %s", arguments, r)
		}
	}
}

func TestOutputEscapesControlCharacters(t *testing.T) {
	t.Parallel()
	const unsafeText = "a\x1b[2J\u009b\u202e\r\nb\tc"
	for _, jsonFlagValue := range []string{"false", "true"} {
		var output strings.Builder
		cmd := newRootCommand()
		cmd.SetOut(&output)
		cmd.SetErr(&output)
		_ = cmd.PersistentFlags().Set("json", jsonFlagValue)
		_ = printList(cmd, []string{unsafeText}, "TEXT",
			func(unsafeText string) []any { return []any{unsafeText, []string{unsafeText}} })
		printNoticef(cmd, "%s", unsafeText)
		hasControlCharacter := strings.ContainsAny(output.String(), "\x1b\u009b\u202e\r") ||
			strings.Contains(output.String(), "\nb")
		if hasControlCharacter || !strings.Contains(output.String(), "[2J") {
			t.Errorf("printed %q", output.String())
		}
	}
}

func TestCompletionListsJobsNodesAndQueues(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	s.mustRun("submit", "--", "work")
	testutil.AssertContains(t, runHeddle("completion", "bash").stdout, "__start_heddle")
	for line, expected := range map[string]string{"cancel app-1": "app-1\twork", "node drain": "dev-1\tready",
		"app move app-1": "default\n"} {
		testutil.AssertContains(t,
			runHeddle(strings.Split("__complete --context "+s.contextPath+" "+line+" ", " ")...).stdout, expected)
	}
}

func TestCommandTreeContainsOnlySelectedCommand(t *testing.T) {
	t.Parallel()
	for _, cmd := range newCommands("") {
		commands := newCommands(findCommandName([]string{"--context", "run", "--json", cmd.Name(), "status"}))
		testutil.AssertEqual(t, "the command count for "+cmd.Name(), len(commands), 1)
		testutil.AssertEqual(t, "the name of the selected command", commands[0].Name(), cmd.Name())
	}
}
