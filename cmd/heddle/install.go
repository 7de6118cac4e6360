package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/cmd/heddle/install"
)

func getBuildVersion() string { return install.GetBuild().Short() }

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version and commit of this binary", Args: cobra.NoArgs,
		Example: "  heddle version --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			buildInfo := install.GetBuild()
			return printResult(cmd, buildInfo, func(t *table) {
				t.writeLinef("heddle %s, commit %s, %s, %s", buildInfo.Release, buildInfo.Commit, buildInfo.Go,
					buildInfo.Platform)
			})
		},
	}
}

// addVersionFlag makes `heddle --version` equivalent to `heddle version`.
func addVersionFlag(root *cobra.Command) {
	isRequested, defaultRun := root.Flags().Bool("version", false, "the same as heddle version"), root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if *isRequested {
			return newVersionCommand().RunE(cmd, args)
		}
		return defaultRun(cmd, args)
	}
}

// newUnitCommand returns a command that accepts and validates the flags of newProcess,
// and prints a systemd unit that forwards them.
func newUnitCommand(newProcess func() *cobra.Command, example string) *cobra.Command {
	process := newProcess()
	unit := install.Unit{Process: process.Name()}
	cmd := &cobra.Command{
		Use: unit.Process, Short: "Print a unit file that runs heddle " + unit.Process + " with these flags", Args: cobra.NoArgs,
		Example: "  heddle systemd " + unit.Process + " " + example +
			" | sudo tee /etc/systemd/system/heddle-" + unit.Process + ".service",
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&unit.Program, "program", "", "the `PATH` of heddle on the target machine (default: this binary)")
	flags.StringVar((*string)(&unit.Account), "account", "", "run the service as this `USER` instead of root")
	process.Flags().VisitAll(func(flag *pflag.Flag) {
		flagCopy := *flag
		flagCopy.Value = forwardedFlag{flag.Value, flag, &unit.Flags}
		flags.AddFlag(&flagCopy)
	})
	flags.Lookup("data-dir").DefValue = "/var/lib/heddle/" + unit.Process
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if unit.Program == "" {
			unit.Program, err = os.Executable()
			if err != nil {
				return err
			}
		}
		if join := flags.Lookup("join"); join != nil && join.Changed && !strings.HasPrefix(join.Value.String(), "@") {
			printNoticef(cmd, "the unit file exposes the join token to every user; store it in a file with mode 0600 and pass --join @FILE")
		}
		return wrapUsageError(unit.Write(cmd.OutOrStdout()))
	}
	return cmd
}

// forwardedFlag records each value of flag in arguments. Paths are made absolute, because the service has a different
// working directory.
type forwardedFlag struct {
	pflag.Value
	flag      *pflag.Flag
	arguments *[]string
}

func (p forwardedFlag) Set(flagText string) (err error) {
	if err := p.Value.Set(flagText); err != nil {
		return err
	}
	if kind, _ := pflag.UnquoteUsage(p.flag); kind == "FILE" || kind == "DIR" {
		flagText, err = filepath.Abs(flagText)
	} else if path, isInFile := strings.CutPrefix(flagText, "@"); isInFile && kind == "TOKEN" {
		path, err = filepath.Abs(path)
		flagText = "@" + path
	}
	if p.flag.NoOptDefVal != "" {
		*p.arguments = append(*p.arguments, "--"+p.flag.Name+"="+flagText)
	} else {
		*p.arguments = append(*p.arguments, "--"+p.flag.Name, flagText)
	}
	return err
}
