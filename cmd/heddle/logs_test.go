package main

import (
	"regexp"
	"strings"
	"testing"
	"unicode"
)

// FuzzSanitizingWriter splits the output at splitIndex, so that an escape sequence may span two writes.
func FuzzSanitizingWriter(f *testing.F) {
	f.Add("\x1b[31mred\x1b[m\r\n", 3)
	f.Add("\x1b]0;title\a\x1b[2J\u009b2J\u202e", 1)
	f.Add("\xc2\x9b", 1)
	style := regexp.MustCompile(`\x1b\[[0-9;]*m`)
	f.Fuzz(func(t *testing.T, output string, splitIndex int) {
		splitIndex = min(max(splitIndex, 0), len(output))
		var terminal strings.Builder
		for _, chunk := range []string{output[:splitIndex], output[splitIndex:]} {
			if n, err := (sanitizingWriter{&terminal}).Write([]byte(chunk)); n != len(chunk) || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, len(chunk), err)
			}
		}
		for _, r := range style.ReplaceAllString(terminal.String(), "") {
			if unicode.IsControl(r) && !strings.ContainsRune("\t\n\r", r) || unicode.Is(unicode.Bidi_Control, r) {
				t.Fatalf("%q reached the terminal in %q", r, terminal.String())
			}
		}
	})
}
