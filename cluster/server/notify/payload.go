package notify

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxQuotedOutputBytes bounds the output in a notification of a subscription to "output".
const maxQuotedOutputBytes = 64 << 10

// OutputReader reads the output that a notification quotes.
type OutputReader interface {
	ReadStoredTail(context.Context, *messages.QuotedAttempt) ([]byte, error)
	ReadOutputSuffix(ctx context.Context, attempt *messages.QuotedAttempt, maxBytes int64) ([]byte, error)
}

// payload is the JSON that a notify command and a webhook receive. No field has the name of one that Slack or
// Mattermost interprets, except Text.
type payload struct {
	client.Event
	// Task and ExitCode belong to the task whose output is in LogTail.
	Task     *messages.TaskIndex `json:"task,omitempty"`
	ExitCode *int32              `json:"exit_code,omitempty"`
	LogTail  string              `json:"log_tail,omitempty"`
	// Only a webhook receives ID and Text.
	ID   string `json:"id,omitempty"`
	Text string `json:"text,omitempty"`
}

// buildPayload quotes the job's output if includesOutput is set, and otherwise only the log tail of a failure.
func (d *dispatcher) buildPayload(ctx context.Context, event *messages.Event, includesOutput bool) *payload {
	p := &payload{Event: api.ConvertEvent(event)}
	if event.Details == nil || event.Details.Attempt == nil || !includesOutput && event.Kind != messages.EventFailed {
		return p
	}
	attempt := event.Details.Attempt
	var output []byte
	var err error
	if includesOutput {
		output, err = d.Output.ReadOutputSuffix(ctx, attempt, maxQuotedOutputBytes)
	}
	if len(output) == 0 {
		var tailErr error
		output, tailErr = d.Output.ReadStoredTail(ctx, attempt)
		err = cmp.Or(err, tailErr)
	}
	if err != nil {
		output = fmt.Appendf(output, "\n[heddle: the output could not be read: %v]\n", err)
	}
	p.Task, p.ExitCode, p.LogTail = &attempt.Task, &attempt.ExitCode, strings.ToValidUTF8(string(output), "\uFFFD")
	p.Node = cmp.Or(p.Node, string(attempt.Node))
	return p
}

// formatSummary returns one line with the subject and the kind of the event. quote formats each name that a user chose.
func (p *payload) formatSummary(quote func(string) string) string {
	switch {
	case p.Kind == string(messages.EventLate):
		return fmt.Sprintf("A run of trigger %s of %s is late", quote(p.Trigger), quote(p.Owner))
	case p.Kind == string(messages.EventSkipped):
		return fmt.Sprintf("A run of trigger %s of %s was skipped", quote(p.Trigger), quote(p.Owner))
	case p.App == "":
		return fmt.Sprintf("Trigger %s of %s %s", quote(p.Trigger), quote(p.Owner), p.Kind)
	case p.Kind == string(messages.EventCancelled):
		return fmt.Sprintf("Job %s (%s) of %s was cancelled", p.App, quote(p.Name), quote(p.Owner))
	}
	return fmt.Sprintf("Job %s (%s) of %s %s", p.App, quote(p.Name), quote(p.Owner), p.Kind)
}

// formatFields returns one line for each field of the event that is set.
func (p *payload) formatFields() string {
	var tags []string
	for _, key := range slices.Sorted(maps.Keys(p.Tags)) {
		tags = append(tags, key+"="+p.Tags[key])
	}
	var text strings.Builder
	for _, field := range [][2]string{
		{"Message", p.Message}, {"Cause", p.Cause}, {"Time", p.Time.UTC().Format(time.RFC3339)}, {"Trigger", p.Trigger},
		{"Queue", p.Queue}, {"Node", p.Node}, {"Tags", strings.Join(tags, " ")},
	} {
		if field[1] != "" {
			fmt.Fprintf(&text, "%-8s %s\n", field[0]+":", messages.Printable(field[1]))
		}
	}
	return text.String()
}

var getTerminalEscapePattern = messages.CompileLazily(`\x1b\[[0-9;?]*[A-Za-z]`)

// formatLogTail returns the log tail with LF line ends, and without control characters or terminal colors.
func (p *payload) formatLogTail() string {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(p.LogTail)
	return strings.Map(func(character rune) rune {
		if unicode.IsControl(character) && character != '\n' && character != '\t' {
			return unicode.ReplacementChar
		}
		return character
	}, strings.TrimRight(getTerminalEscapePattern().ReplaceAllString(text, ""), "\n"))
}
