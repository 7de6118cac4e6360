package messages

import (
	"regexp"
	"sync"
)

// CompileLazily returns a function that compiles expression at its first call. A package-level regexp.MustCompile would
// delay the start of every command.
func CompileLazily(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
