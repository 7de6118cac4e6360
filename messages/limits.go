package messages

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The documented limits. Input that exceeds one is rejected before any state changes.
const (
	// MaxAmount bounds each resource of a task, node or queue, so that no sum can overflow.
	MaxAmount       = 1 << 34
	MaxResources    = 32
	MaxTasks        = 2_000_000
	MaxGang         = 10_000
	MaxRetries      = 1000
	MaxNameLength   = 200
	MaxListLength   = 10_000
	MaxAsks         = 1000
	MaxProcessBytes = 256 << 10
	MaxRequestBytes = 32 << 20
	MaxDuration     = 36525 * day
	// MaxMasterBytes bounds a master's asks plus the distinct processes of its live workers.
	MaxMasterBytes = 64 << 20
	// MaxRetainedJobs is the number of ended jobs, with their idempotency keys, that are retained.
	MaxRetainedJobs = 100_000
)

var getNamePattern = CompileLazily(`^[A-Za-z0-9_][A-Za-z0-9_.@-]*$`)

// CheckName validates the name of a node, user, group, rack, partition, resource or trigger. Only a
// rack name may contain slashes, as in YARN.
func CheckName[N ~string](description string, name N) error {
	nameText := string(name)
	if _, isRack := any(name).(Rack); isRack {
		nameText = strings.ReplaceAll(nameText, "/", "_")
	}
	if len(nameText) > MaxNameLength {
		return Invalid("the %s name has %d bytes; use at most %d", description, len(nameText), MaxNameLength)
	}
	if !getNamePattern().MatchString(nameText) {
		return Invalid("%q is not a valid %s name; use letters, digits, _, and after the first character also . - @",
			string(name), description)
	}
	return nil
}

// CheckText validates free text that is shown on one line, such as a job's name.
func CheckText(description, text string) error {
	if len(text) > MaxNameLength {
		return Invalid("the %s has %d bytes; use at most %d", description, len(text), MaxNameLength)
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, isUnprintable) {
		return Invalid("the %s %q has control characters or is not UTF-8; use plain text", description, text)
	}
	return nil
}

// Printable replaces control characters, which could alter a terminal or split a log line, with U+FFFD.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if isUnprintable(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}

func isUnprintable(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Check validates the size of a task or a node.
func (r Resources) Check() error {
	count := 0
	for name, amount := range r.All() {
		if err := CheckName("resource", name); err != nil {
			return err
		}
		if amount < 0 || amount > MaxAmount {
			return Invalid("%s=%s is out of range; use an amount from 0 to %s", name, FormatAmount(name, amount), FormatAmount(name, MaxAmount))
		}
		count++
	}
	if count > MaxResources {
		return Invalid("the resource type count %d exceeds the limit of %d", count, MaxResources)
	}
	return nil
}
