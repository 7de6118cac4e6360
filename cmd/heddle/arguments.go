package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/messages"
)

// listArgumentNames returns the positional argument names in the usage line of cmd, without the brackets of a sole
// optional one.
func listArgumentNames(cmd *cobra.Command) []string {
	names := strings.Fields(cmd.Use)[1:]
	if hasOptionalArgument(cmd) {
		return []string{strings.Trim(names[0], "[]")}
	}
	if flag := slices.IndexFunc(names, func(name string) bool { return strings.ContainsAny(name[:1], "-[(") }); flag >= 0 {
		return names[:flag]
	}
	return names
}

// hasOptionalArgument reports whether the usage line of cmd has the form "shares [PATH]".
func hasOptionalArgument(cmd *cobra.Command) bool {
	_, arguments, _ := strings.Cut(cmd.Use, " ")
	return strings.HasPrefix(arguments, "[") && !strings.ContainsAny(arguments, " -.|")
}

// getArgumentName returns the name of the positional argument at index, or "" if the command has no such argument.
func getArgumentName(names []string, index int) string {
	if len(names) == 0 {
		return ""
	}
	if name, repeats := strings.CutSuffix(names[min(index, len(names)-1)], "..."); index < len(names) || repeats {
		return name
	}
	return ""
}

// validateArguments checks args against a usage line such as "move ID QUEUE" or "wait ID...", and normalises each ID.
func validateArguments(cmd *cobra.Command, args []string) error {
	names := listArgumentNames(cmd)
	if len(args) < len(names) && !hasOptionalArgument(cmd) {
		return fmt.Errorf("%s is missing; usage: %s", strings.TrimSuffix(names[len(args)], "..."), cmd.UseLine())
	}
	for i, arg := range args {
		name := getArgumentName(names, i)
		if name == "" {
			return fmt.Errorf("unexpected argument %q; usage: %s", arg, cmd.UseLine())
		}
		if name == "ID" {
			id, err := messages.ParseAppID(arg)
			if err != nil {
				return err
			}
			args[i] = id.String()
		}
	}
	return nil
}

// wrapArgumentValidator makes cmd report a missing or extra argument, or a missing required flag, with its usage line.
func wrapArgumentValidator(cmd *cobra.Command) {
	validateArgs := cmd.Args
	if cmd.HasSubCommands() || validateArgs == nil || strings.Contains(cmd.Use, "COMMAND") {
		return
	}
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		if err := validateArgs(cmd, args); err != nil {
			return cmp.Or(validateArguments(cmd, args), err)
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if _, isRequired := flag.Annotations[cobra.BashCompOneRequiredFlag]; isRequired && !flag.Changed && err == nil {
				err = fmt.Errorf("--%s is missing; usage: %s", flag.Name, cmd.UseLine())
			}
		})
		return err
	}
}
