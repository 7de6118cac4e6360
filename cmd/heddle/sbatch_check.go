package main

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// maxScriptHeadBytes is the length of a script's start that is searched for directives.
const maxScriptHeadBytes = 64 << 10

var shellNames = []string{"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"}

func addIgnoreSbatchFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("ignore-sbatch", false, "run a script that has #SBATCH lines as a plain program")
}

// checkSbatchDirectives rejects a job whose script has #SBATCH lines, unless --ignore-sbatch is set. It can check
// only a script that the submitter can read.
func checkSbatchDirectives(cmd *cobra.Command, job client.Job) error {
	if isIgnored, _ := cmd.Flags().GetBool("ignore-sbatch"); isIgnored {
		return nil
	}
	if path := findScriptPath(job); path != "" && hasSbatchDirectives(path) {
		return newUsageErrorf("%s has #SBATCH lines, which `%s` does not apply; submit it with `sbatch %[1]s` "+
			"(`heddle slurm sbatch`), or pass --ignore-sbatch to run it without them", path, cmd.CommandPath())
	}
	return nil
}

// findScriptPath returns the local path of the file that job executes, directly or through a shell, or "".
func findScriptPath(job client.Job) string {
	name, isShellOperand := job.Script, false
	if name == "" {
		name, isShellOperand = findExecutedFile(job.Command)
	}
	isUpload := func(upload client.Upload) bool { return upload.GetName() == strings.TrimPrefix(name, "./") }
	if index := slices.IndexFunc(job.Uploads, isUpload); index >= 0 && (job.Script != "" || job.Scratch) {
		return job.Uploads[index].Path
	}
	switch {
	case name == "" || filepath.IsAbs(name):
		return name
	case !isShellOperand && !strings.Contains(name, "/"):
		path, _ := exec.LookPath(name) // The path is empty if the program exists only on the nodes.
		return path
	case job.Dir != "":
		return filepath.Join(job.Dir, name)
	}
	return name
}

// findExecutedFile returns the program of command or, if that is a shell, its script. It skips a leading env.
func findExecutedFile(command []string) (name string, isShellOperand bool) {
	if len(command) > 0 && filepath.Base(command[0]) == "env" {
		command = command[1:]
		for len(command) > 0 && (strings.Contains(command[0], "=") || strings.HasPrefix(command[0], "-")) {
			command = command[1:]
		}
	}
	if len(command) == 0 {
		return "", false
	}
	if !slices.Contains(shellNames, filepath.Base(command[0])) {
		return command[0], false
	}
	for arguments := command[1:]; len(arguments) > 0; arguments = arguments[1:] {
		switch argument := arguments[0]; {
		case strings.HasPrefix(argument, "--"):
		case !strings.HasPrefix(argument, "-") && !strings.HasPrefix(argument, "+"):
			return argument, true
		case strings.Contains(argument, "c") && len(arguments) > 1:
			return findExecutedFile(strings.Fields(arguments[1]))
		case strings.ContainsAny(argument, "oO") && len(arguments) > 1:
			arguments = arguments[1:] // The option has a value, as in -eo pipefail.
		}
	}
	return "", false
}

// hasSbatchDirectives reports whether the file at path has an #SBATCH line before its first command. Slurm ignores
// later ones, such as those of a here-document.
func hasSbatchDirectives(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, maxScriptHeadBytes)) // The node reports an unreadable script.
	directivePattern := regexp.MustCompile(`^#SBATCH\s`)
	for line := range bytes.Lines(bytes.TrimPrefix(head, []byte("\xef\xbb\xbf"))) {
		if directivePattern.Match(line) {
			return true
		}
		if trimmedLine := bytes.TrimSpace(line); len(trimmedLine) > 0 && trimmedLine[0] != '#' {
			return false
		}
	}
	return false
}
