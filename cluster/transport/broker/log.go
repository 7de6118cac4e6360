package broker

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/heddle-scheduler/heddle/messages"
)

// deduplicationWindow is the period in which a repeated line is logged once, so that an unreachable peer or an
// unauthenticated client cannot flood the log.
const deduplicationWindow = 30 * time.Second

// StreamElectionNotice begins the line that NATS logs when it has become the leader of a replicated stream.
const StreamElectionNotice = "JetStream cluster new stream leader"

// getRoutineWarningPattern matches the warnings of a normal startup or shutdown.
var getRoutineWarningPattern = messages.CompileLazily(`Metalayer blocking snapshot|Waiting for routing|` +
	`not established contact with a meta leader|prior state file|Stream state outdated|[Hh]ealth check`)

// LogErrors returns an option that writes a connection's asynchronous errors to log instead of standard error.
func LogErrors(log hclog.Logger) nats.Option {
	return nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		log.Warn("NATS reported an error", "error", err)
	})
}

// logAdapter forwards the NATS server's log to hclog. It demotes routine and repeated lines to the debug level.
type logAdapter struct {
	log hclog.Logger
	// onFatal receives the errors on which a standalone NATS server would exit.
	onFatal func(error)

	mu sync.Mutex
	// loggedTemplates is the set of lines logged since windowStart, without their variable parts.
	loggedTemplates map[string]bool
	windowStart     time.Time
}

var getVariablePartPattern = messages.CompileLazily(`\d+|".*"`)

func (l *logAdapter) checkRepeatedLine(logLine string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.windowStart) > deduplicationWindow {
		l.loggedTemplates, l.windowStart = map[string]bool{}, time.Now()
	}
	template := getVariablePartPattern().ReplaceAllString(logLine, "")
	wasLogged := l.loggedTemplates[template]
	l.loggedTemplates[template] = true
	return wasLogged
}

func (l *logAdapter) printf(level hclog.Level, format string, args []any) {
	if level < l.log.GetLevel() {
		return
	}
	logLine := fmt.Sprintf(format, args...)
	if level >= hclog.Warn && (getRoutineWarningPattern().MatchString(logLine) || l.checkRepeatedLine(logLine)) {
		level = hclog.Debug
	}
	// logLine is quoted because it can contain client input.
	l.log.Log(level, "NATS server log", "text", hclog.Quote(logLine))
}

// Noticef logs a stream's election at the info level, because it explains the duration of a failover.
func (l *logAdapter) Noticef(format string, args ...any) {
	level := hclog.Debug
	if strings.HasPrefix(format, StreamElectionNotice) {
		level = hclog.Info
	}
	l.printf(level, format, args)
}

func (l *logAdapter) Warnf(format string, args ...any)  { l.printf(hclog.Warn, format, args) }
func (l *logAdapter) Errorf(format string, args ...any) { l.printf(hclog.Error, format, args) }
func (l *logAdapter) Debugf(format string, args ...any) { l.printf(hclog.Trace, format, args) }

// Tracef discards its lines, because they contain message bodies.
func (l *logAdapter) Tracef(string, ...any) {}

func (l *logAdapter) Fatalf(format string, args ...any) {
	l.printf(hclog.Error, format, args)
	l.onFatal(fmt.Errorf(format, args...))
}
