package crontab

import (
	"os/exec"
	"os/user"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

var getAccountNamePattern = messages.CompileLazily(`^[A-Za-z_][A-Za-z0-9_.-]*$`)

// commonCommands are shell keywords, builtins, wrappers and interpreters that often begin a command. exec.LookPath may
// not find these commands on the importing machine.
var commonCommands = strings.Fields(`. [ cd command echo eval exec export if source test umask
	bash chronic dash env find flock ionice java nice node nohup perl php python python2 python3 Rscript
	ruby run-one run-parts sh sudo timeout zsh`)

// jobLine is the number of a job's line, and the line's text after its schedule.
type jobLine struct {
	number   int
	lineText string
}

// beginsWithUser reports whether the line's first word is more likely a user than a program.
func (l jobLine) beginsWithUser() bool {
	firstField, remainder := cutField(l.lineText)
	secondField, _ := cutField(remainder)
	if secondField == "" || !getAccountNamePattern().MatchString(firstField) || slices.Contains(commonCommands, firstField) {
		return false
	}
	_, lookupErr := exec.LookPath(firstField)
	if lookupErr == nil {
		return false
	}
	if strings.HasPrefix(secondField, "/") || slices.Contains(commonCommands, secondField) {
		return true
	}
	_, lookupErr = user.Lookup(firstField)
	return lookupErr == nil
}

// beginsWithCommand reports whether the line's first word is a common command, and so not a user.
func (l jobLine) beginsWithCommand() bool {
	firstField, _ := cutField(l.lineText)
	return slices.Contains(commonCommands, firstField)
}

// checkUserColumn adds a warning if the job lines appear to have a user column without --system, or to lack the column
// with --system. A system crontab has the column on every line.
func (im *importer) checkUserColumn() {
	matches, warning := jobLine.beginsWithUser, "the command begins with the word %s; if that is its user, pass --system, "+
		"and if it is a program, write its full path"
	if im.IsSystemCrontab {
		matches, warning = jobLine.beginsWithCommand, "the user is %s; if that begins the command, omit --system"
	}
	mismatchIndex := slices.IndexFunc(im.jobLines, func(line jobLine) bool { return !matches(line) })
	for index, line := range im.jobLines {
		firstField, _ := cutField(line.lineText)
		if index == 0 && mismatchIndex < 0 || firstField == "root" && !im.IsSystemCrontab {
			im.lineNumber = line.number
			im.addWarning(warning, firstField)
		}
	}
}
