package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
)

// commandEquivalents maps command names from other schedulers to the equivalent heddle command.
var commandEquivalents = map[string]string{
	"jobs": "app list", "list": "app list", "ls": "app list", "ps": "app list", "squeue": "app list", "sacct": "app list --all",
	"kill": "cancel", "stop": "cancel", "scancel": "cancel", "app kill": "cancel", "app delete": "cancel", "app status": "app show",
	"sbatch": "submit", "srun": "run", "sinfo": "node list", "cron": "trigger", "schedule": "trigger",
	"node add": "node token", "node join": "node token", "trigger add": "trigger create", "config validate": "config check",
	"queue add": "config apply", "queue create": "config apply", "queue delete": "config apply",
}

// flagEquivalents maps flag names from other schedulers to heddle's, where edit distance would not find the match.
var flagEquivalents = map[string]string{
	"memory": "mem", "cores": "cpu", "cpus-per-task": "cpu", "gres": "gpu", "time": "timeout", "ntasks": "tasks",
	"nodes": "tasks", "ntasks-per-node": "max-per-node", "job-name": "name", "account": "queue", "dependency": "after",
	"constraint": "require", "exclude": "avoid-host", "nodelist": "prefer-host", "export": "env", "workdir": "chdir",
	"test-only": "dry-run",
}

// newUnknownCommandError reports that word is not a subcommand of group, and suggests likely commands.
func newUnknownCommandError(group *cobra.Command, word string) error {
	root := newRootCommand() // The tree of group may omit the other commands.
	var suggestions []string
	if equivalentCommand, isKnown := commandEquivalents[strings.TrimPrefix(group.CommandPath()+" "+word,
		root.Name()+" ")]; isKnown {
		suggestions = []string{root.Name() + " " + equivalentCommand}
	} else {
		walkCommands(root, func(cmd *cobra.Command) {
			if cmd.Name() == word && !cmd.Hidden && (!group.HasParent() || cmd.Parent() == root) {
				suggestions = append(suggestions, cmd.CommandPath())
			}
		})
	}
	if suggestions == nil {
		for _, name := range group.SuggestionsFor(word) {
			suggestions = append(suggestions, group.CommandPath()+" "+name)
		}
	}
	if suggestions == nil {
		return fmt.Errorf("unknown command %q", word)
	}
	return fmt.Errorf("unknown command %q; did you mean `%s`?", word, strings.Join(suggestions, "` or `"))
}

// explainFlagError rewrites a pflag parse error in the common format: the cause, then the fix.
func explainFlagError(cmd *cobra.Command, err error) error {
	// The flags of a mistyped command are unknown too, so report the command first.
	if arguments := cmd.Flags().Args(); cmd.HasSubCommands() && len(arguments) > 0 {
		return newUnknownCommandError(cmd, arguments[0])
	}
	if unknownFlagErr, found := errors.AsType[*pflag.NotExistError](err); found {
		return newUnknownFlagError(cmd, unknownFlagErr)
	}
	if missingValue, found := errors.AsType[*pflag.ValueRequiredError](err); found {
		return fmt.Errorf("--%s: value is missing", missingValue.GetFlag().Name)
	}
	invalidValueErr, found := errors.AsType[*pflag.InvalidValueError](err)
	if !found {
		return err
	}
	flag, cause := invalidValueErr.GetFlag(), invalidValueErr.Unwrap()
	// The errors of pflag's own types omit the value.
	switch valueType := flag.Value.Type(); {
	case valueType == "bool":
		cause = fmt.Errorf("%q is not true or false", invalidValueErr.GetValue())
	case strings.HasPrefix(strings.TrimPrefix(valueType, "u"), "int"):
		cause = fmt.Errorf("%q is not an integer in the flag's range", invalidValueErr.GetValue())
	}
	return fmt.Errorf("--%s: %w", flag.Name, cause)
}

func newUnknownFlagError(cmd *cobra.Command, unknownFlagErr *pflag.NotExistError) error {
	name, input := unknownFlagErr.GetSpecifiedName(), "--"+unknownFlagErr.GetSpecifiedName()
	if shorthands := unknownFlagErr.GetSpecifiedShortnames(); shorthands != "" {
		name, _, _ = strings.Cut(shorthands, "=")
		input = "-" + name
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	suggestion := flagEquivalents[name]
	if !slices.Contains(names, suggestion) {
		suggestion = yamldoc.FindNearestWord(name, names)
	}
	if suggestion == "" {
		return fmt.Errorf("unknown flag %s", input)
	}
	return fmt.Errorf("unknown flag %s; did you mean --%s?", input, suggestion)
}
