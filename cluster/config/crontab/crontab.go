// Package crontab converts a crontab to triggers that preserve cron's semantics. It is internal.
package crontab

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// MaxBytes bounds the size of a crontab. maxVariables bounds the number of environment variables per job.
	MaxBytes     = 1 << 20
	maxVariables = 200
	defaultCores = 0.1
	defaultShell = "/bin/sh"
	// stdinScript runs the command $3 in the shell $2 with $1 as standard input. The arguments need no quoting.
	stdinScript = `printf %s "$1" | "$2" -c "$3"`
)

// Options control how a crontab is parsed, and where its jobs run.
type Options struct {
	// IsSystemCrontab is set if each job line has a user column before its command.
	IsSystemCrontab bool
	// Prefix is the prefix of each trigger name.
	Prefix string
	// Host, if set, is the only node that the jobs run on.
	Host string
	// Zone is the time zone of the lines that precede an assignment to CRON_TZ.
	Zone        string
	Queue, User string
	// Importer identifies the importing user. It is hashed into each trigger name, so that identical lines of different
	// users do not collide.
	Importer string
	Umask    messages.Umask
	IsPaused bool
	Now      time.Time
	// CanSendMail reports whether the cluster has a mail channel. If it is nil, one is assumed.
	CanSendMail func() bool
}

// Result is the outcome of converting a crontab.
type Result struct {
	Triggers []client.Trigger
	// Warnings has one entry for each ignored line or setting.
	Warnings []string
}

const fixedMailFormat = "mail is plain text in UTF-8"

// unsupportedVariables maps each cron variable that Heddle ignores to the advice in its warning.
var unsupportedVariables = map[string]string{
	"MAILFROM": "the mail channel sets the sender", "CRON_MAIL_SUCCESS": "MAILTO mails each run that has output",
	"CONTENT_TYPE": fixedMailFormat, "CONTENT_TRANSFER_ENCODING": fixedMailFormat, "CRON_MAIL_FORMAT": fixedMailFormat,
	"RANDOM_DELAY": "runs are not delayed; write ~ in the minute field to spread them", "DELAY": "runs are not delayed",
	"START_HOURS_RANGE": "only the hour field determines when a job runs",
	"PERSISTENT":        "use `heddle trigger update --misfire once` to catch up after an outage",
	"CRON_WITHIN":       "use `heddle trigger update --deadline`",
	"CRON_UNIQUE_UNITS": "there are no systemd units", "BATCH": "use a queue or a priority",
}

var (
	getAssignmentPattern  = messages.CompileLazily(`^("[^"=]+"|'[^'=]+'|[^\s\pZ="']+)[ \t]*=[ \t]*(.*)$`)
	getInvalidNamePattern = messages.CompileLazily(`[^A-Za-z0-9_]+`)
)

type importer struct {
	Options
	Result
	lineNumber  int
	env         map[string]string
	countByName map[string]int
	// recipients is the current value of MAILTO.
	recipients []string
	// jobLines is the input of checkUserColumn.
	jobLines []jobLine
}

// Parse converts the text of a crontab with LF line ends. A line that cron would reject is an error.
func Parse(fileContent string, options Options) (Result, error) {
	if _, err := cron.LoadZone(options.Zone); err != nil {
		return Result{}, err
	}
	im := importer{Options: options, Result: Result{Triggers: []client.Trigger{}},
		env: map[string]string{"SHELL": defaultShell}, countByName: map[string]int{}}
	environmentBytes := 0
	for line := range strings.Lines(fileContent) {
		im.lineNumber++
		var err error
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		if parts := getAssignmentPattern().FindStringSubmatch(line); parts != nil {
			err = im.setVariable(unquote(parts[1]), unquote(parts[2]))
		} else {
			err = im.addJobLine(line)
			for name, value := range im.env {
				environmentBytes += len(name) + len(value)
			}
		}
		if len(im.Triggers) > spec.MaxTriggerSetSize || environmentBytes > messages.MaxRequestBytes/2 {
			err = fmt.Errorf("the file has at least %d jobs (limit %d) with %d bytes of environment variables (limit "+
				"%d); split the file",
				len(im.Triggers), spec.MaxTriggerSetSize, environmentBytes, messages.MaxRequestBytes/2)
		}
		if err != nil && strings.ContainsRune(line, '\u00a0') {
			err = fmt.Errorf("%w; the line has a no-break space, so replace it with an ASCII space", err)
		}
		if err != nil {
			return Result{}, messages.Invalid("line %d: %v", im.lineNumber, err)
		}
	}
	im.checkUserColumn()
	return im.Result, nil
}

func unquote(quotedValue string) string {
	if len(quotedValue) >= 2 && (quotedValue[0] == '"' || quotedValue[0] == '\'') &&
		quotedValue[len(quotedValue)-1] == quotedValue[0] {
		return quotedValue[1 : len(quotedValue)-1]
	}
	return quotedValue
}

func (im *importer) addWarning(format string, args ...any) {
	im.Warnings = append(im.Warnings, fmt.Sprintf("line %d: ", im.lineNumber)+fmt.Sprintf(format, args...))
}

func (im *importer) setVariable(name, value string) error {
	if hint, found := unsupportedVariables[name]; found && value != "" {
		im.addWarning("%s has no effect: %s", name, hint)
	}
	if name == "MAILTO" {
		im.setRecipients(value)
	}
	im.env[name] = value
	if len(im.env) > maxVariables {
		return fmt.Errorf("the crontab has more than %d variables; move them to a file that the commands read", maxVariables)
	}
	_, err := cron.LoadZone(im.env["CRON_TZ"])
	return err
}

// cutField splits line into its first whitespace-separated field and the remainder.
func cutField(line string) (field, remainder string) {
	end := strings.IndexAny(line+" ", " \t")
	return line[:end], strings.TrimLeft(line[end:], " \t")
}

func (im *importer) addJobLine(line string) error {
	// A leading dash only suppresses cron's logging.
	expression, commandText := cutField(strings.TrimPrefix(line, "-"))
	if strings.EqualFold(expression, "@reboot") {
		im.addWarning("@reboot is ignored, because a cluster has no boot event; use a systemd unit")
		return nil
	}
	for fields := 1; fields < 5 && !strings.HasPrefix(expression, "@"); fields++ {
		var field string
		field, commandText = cutField(commandText)
		expression += " " + field
	}
	im.jobLines = append(im.jobLines, jobLine{im.lineNumber, commandText})
	user := im.User
	if im.IsSystemCrontab {
		user, commandText = cutField(commandText)
	}
	option, remainder := cutField(commandText)
	if option == "-n" {
		commandText = remainder
	}
	command, input := splitInput(commandText)
	if command == "" {
		return fmt.Errorf("%.100q is neither NAME=VALUE nor a job line: five time fields, a user (with --system), and a command", line)
	}
	identity := strings.Join([]string{im.Importer, im.Host, user, expression, command, input}, "\n")
	expression, err := cron.ResolveRandom(expression, identity)
	if err != nil {
		return err
	}
	newTrigger := client.Trigger{
		Cron: expression, TZ: cmp.Or(im.env["CRON_TZ"], im.Zone), Overlap: string(messages.OverlapAllow),
		Misfire: string(messages.MisfireSkip),
		Name:    im.generateName(command, identity), Job: im.buildJob(user, command, input),
	}
	im.addMail(&newTrigger.Job, option == "-n")
	if im.IsPaused {
		newTrigger.Paused = new(true)
	}
	draft, err := spec.BuildTriggerDraft(&newTrigger)
	err = cmp.Or(err, messages.CheckName("user", cmp.Or(user, "none")))
	if err != nil {
		return err
	}
	if timingErr := trigger.CheckFuture(&draft.Spec.Timing, messages.TimeOf(im.Now)); timingErr != nil {
		im.addWarning("the job is dropped: %v", timingErr)
		return nil
	}
	im.Triggers = append(im.Triggers, newTrigger)
	return nil
}

func (im *importer) buildJob(user, command, input string) client.Job {
	shell := cmp.Or(im.env["SHELL"], defaultShell)
	job := client.Job{
		Command: []string{shell, "-c", command}, Env: maps.Clone(im.env), Dir: cmp.Or(im.env["HOME"], "~"),
		Resources: client.Resources{CPU: defaultCores}, Queue: im.Queue, As: user, WaitChildren: true, Umask: im.Umask.String(),
	}
	if input != "" {
		job.Command = []string{defaultShell, "-c", stdinScript, "cron", input, shell, command}
	}
	if im.Host != "" {
		job.PreferHosts, job.StrictLocality = []string{im.Host}, true
	}
	return job
}

// splitInput splits commandText by cron's rules: the first unescaped % ends the command, each later % ends a line of
// standard input, and \% is a literal percent sign.
func splitInput(commandText string) (command, input string) {
	lines := strings.NewReplacer(`\\`, `\\`, `\%`, `%`, `%`, "\n").Replace(commandText)
	command, input, _ = strings.Cut(lines, "\n")
	if input != "" && !strings.HasSuffix(input, "\n") {
		input += "\n"
	}
	return command, input
}

// generateName derives a trigger name from the job and not from its line number, so that a repeated import is
// idempotent.
func (im *importer) generateName(command, identity string) string {
	const maxProgramLength = 30
	prefix := cmp.Or(im.Prefix, "cron")
	if !strings.ContainsAny(prefix[len(prefix)-1:], "-._@") {
		prefix += "-"
	}
	word := strings.Trim(getInvalidNamePattern().ReplaceAllString(path.Base(guessProgram(command)), "-"), "-")
	sum := sha256.Sum256([]byte(identity))
	name := fmt.Sprintf("%s%.*s-%x", prefix, maxProgramLength, cmp.Or(word, "job"), sum[:4])
	im.countByName[name]++
	if im.countByName[name] > 1 {
		return fmt.Sprint(name, "-", im.countByName[name])
	}
	return name
}

// guessProgram returns the word of command that is most likely its program name.
func guessProgram(command string) string {
	if index := strings.LastIndex(command, "&&"); index >= 0 {
		command = command[index+2:]
	}
	for word := range strings.FieldsSeq(command) {
		if word != "env" && !strings.Contains(word, "=") && (word[0] != '$' || strings.Contains(word, "/")) {
			return word
		}
	}
	return ""
}
