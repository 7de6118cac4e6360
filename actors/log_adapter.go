package actors

import (
	"context"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// logAdapter is a slog.Handler that forwards protoactor's log to hclog. Levels below Warn map to Debug.
type logAdapter struct{ log hclog.Logger }

func convertLevel(level slog.Level) hclog.Level {
	switch {
	case level >= slog.LevelError:
		return hclog.Error
	case level >= slog.LevelWarn:
		return hclog.Warn
	}
	return hclog.Debug
}

func (b logAdapter) Enabled(_ context.Context, level slog.Level) bool {
	return convertLevel(level) >= b.log.GetLevel()
}

func (b logAdapter) Handle(_ context.Context, record slog.Record) error {
	log := b.log
	for attr := range record.Attrs {
		log = addAttribute(log, attr)
	}
	log.Log(convertLevel(record.Level), record.Message)
	return nil
}

func (b logAdapter) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		b.log = addAttribute(b.log, attr)
	}
	return b
}

func (b logAdapter) WithGroup(name string) slog.Handler { return logAdapter{b.log.Named(name)} }

// addAttribute returns log with attr added. It omits message bodies, which may contain a job's environment.
func addAttribute(log hclog.Logger, attr slog.Attr) hclog.Logger {
	if attr.Key == "message" {
		return log
	}
	return log.With(attr.Key, attr.Value.String())
}
