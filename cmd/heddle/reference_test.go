//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	referencePath     = "../../docs/cli.md"
	regenerateCommand = "REWRITE_REFERENCE=1 go test ./cmd/heddle -run Reference"
)

const referenceIntro = `# Command reference

This page is generated from the commands' help by ` + "`" + regenerateCommand + "`" + `.

Data goes to standard output, and everything else to standard error. With ` + "`--json`" + ` a command prints one JSON value, which for a
list is an array. The exit status is 0 on success, 1 if the request was rejected or failed, and 2 for a usage error.
Durations are written like ` + "`90s`, `1h30m`, `2d` or `never`" + `, and a job's ID as ` + "`app-12` or `12`" + `.
`

func TestCommandReferenceIsUpToDate(t *testing.T) {
	page := generateReference()
	if os.Getenv("REWRITE_REFERENCE") != "" {
		testutil.RequireNoError(t, os.WriteFile(referencePath, []byte(page), 0o644))
	}
	if storedPage, _ := os.ReadFile(referencePath); string(storedPage) != page {
		t.Errorf("docs/cli.md differs from the commands; run: %s", regenerateCommand)
	}
}

func generateReference() string {
	var index, sections strings.Builder
	index.WriteString("\n| Command | Description |\n|---|---|\n")
	visitCommands(func(cmd *cobra.Command, _ []string) {
		if cmd.HasSubCommands() {
			return
		}
		path := cmd.CommandPath()
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), escapeCell(cmd.Short))
		description := cmd.Long
		if description == "" {
			description = cmd.Short + "."
		}
		examples := strings.TrimPrefix(strings.ReplaceAll(cmd.Example, "\n  ", "\n"), "  ")
		fmt.Fprintf(&sections, "\n## %s\n\n`%s`\n\n%s\n\n```sh\n%s\n```\n", path, cmd.UseLine(), description, examples)
		sections.WriteString(formatCommandFlags(cmd))
	})
	return referenceIntro + formatFlagTable(newRootCommand().PersistentFlags(), nil) + index.String() + sections.String()
}

// formatCommandFlags returns the flag table of cmd. Only `heddle submit` lists the job flags; other commands link to it.
func formatCommandFlags(cmd *cobra.Command) string {
	if cmd.Flag("max-parallel") == nil || cmd.CommandPath() == "heddle submit" {
		return formatFlagTable(cmd.LocalFlags(), nil)
	}
	sharedFlags, missingFlags := map[string]bool{}, ""
	for _, setting := range jobfile.Settings {
		sharedFlags[setting.Name] = true
		if cmd.Flag(setting.Name) == nil {
			missingFlags += " `--" + setting.Name + "`"
		}
	}
	if missingFlags != "" {
		missingFlags = ", except" + missingFlags
	}
	return "\nIt accepts the job flags of [`heddle submit`](#heddle-submit)" + missingFlags + ".\n" + formatFlagTable(cmd.LocalFlags(), sharedFlags)
}

func formatFlagTable(flags *pflag.FlagSet, excludedFlags map[string]bool) string {
	var rows strings.Builder
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || excludedFlags[flag.Name] {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		// A default path is omitted, because it depends on the user who runs the test.
		if !strings.Contains(" false 0 0s [] ", " "+flag.DefValue+" ") && flag.DefValue != "" &&
			!strings.HasPrefix(flag.DefValue, "/") {
			usage += " (default " + flag.DefValue + ")"
		}
		fmt.Fprintf(&rows, "| `%s` | %s |\n", escapeCell(name), escapeCell(usage))
	})
	if rows.Len() == 0 {
		return ""
	}
	return "\n| Flag | Meaning |\n|---|---|\n" + rows.String()
}

func escapeCell(cellText string) string { return strings.ReplaceAll(cellText, "|", `\|`) }
