package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// warnAboutJob prints warnings for a job that is valid but probably misconfigured.
func warnAboutJob(cmd *cobra.Command, job client.Job, args []string) {
	warnAboutTrailingFlags(cmd, args)
	if len(job.Command) > 0 && job.Dir == "" && job.Script == "" && job.Image == "" {
		warnAboutProgram(cmd, job.Command[0])
	}
	warnAboutPlaceholders(cmd, "--output", job.Output)
	warnAboutPlaceholders(cmd, "--error", job.Error)
}

// warnAboutPlaceholders warns about text in path, the value of flag, that resembles a placeholder.
func warnAboutPlaceholders(cmd *cobra.Command, flag, path string) {
	placeholders := []string{"{app}", "{task}", "{attempt}", "{node}"}
	for _, pattern := range regexp.MustCompile(`\{\w+\}|%[AajJxNu]`).FindAllString(path, -1) {
		if !slices.Contains(placeholders, pattern) {
			printNoticef(cmd, "warning: %s in %s is not a placeholder; only %s are expanded", pattern, flag,
				strings.Join(placeholders, ", "))
		}
	}
}

// warnAboutProgram checks program against the submitter's file system, which may differ from the node's.
func warnAboutProgram(cmd *cobra.Command, program string) {
	if info, err := os.Stat(program); err != nil || !info.Mode().IsRegular() {
		return
	}
	_, lookupErr := exec.LookPath(program)
	switch extension := strings.ToLower(filepath.Ext(program)); {
	case lookupErr != nil && (extension == ".yaml" || extension == ".yml"):
		printNoticef(cmd, "warning: %s is treated as an executable; pass a job file with -f", program)
	case lookupErr != nil && !strings.Contains(program, "/"):
		printNoticef(cmd, "warning: %s is resolved through the node's PATH; use ./%[1]s for the local file", program)
	}
}

// warnAboutTrailingFlags warns if a heddle flag follows the command in args and there is no "--" separator.
func warnAboutTrailingFlags(cmd *cobra.Command, args []string) {
	for _, arg := range args {
		name, isFlag := strings.CutPrefix(arg, "--")
		name, _, _ = strings.Cut(name, "=")
		if isFlag && cmd.ArgsLenAtDash() < 0 && cmd.Flag(name) != nil {
			printNoticef(cmd, "warning: --%s is passed to %s, not to heddle; put heddle's flags first, and -- before the command",
				name, args[0])
			return
		}
	}
}
