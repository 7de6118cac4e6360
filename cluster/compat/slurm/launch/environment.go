package launch

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Environment maps the names of environment variables to their values.
type Environment map[string]string

// ParseEnvironment converts NAME=VALUE entries.
func ParseEnvironment(entries []string) Environment {
	environment := make(Environment, len(entries))
	for _, entry := range entries {
		environment.setEntry(entry)
	}
	return environment
}

func (e Environment) setEntry(entry string) {
	if name, value, _ := strings.Cut(entry, "="); name != "" {
		e[name] = value
	}
}

// ListEntries returns the NAME=VALUE entries, sorted by name.
func (e Environment) ListEntries() []string {
	entries := slices.Sorted(maps.Keys(e))
	for index, name := range entries {
		entries[index] = name + "=" + e[name]
	}
	return entries
}

// SetUnlessEmpty sets the variable name if value is not empty.
func (e Environment) SetUnlessEmpty(name, value string) {
	if value != "" {
		e[name] = value
	}
}

// SetNumber sets each of names to value.
func (e Environment) SetNumber(value int, names ...string) {
	for _, name := range names {
		e[name] = strconv.Itoa(value)
	}
}

// GetNumber returns the value of the variable name without any fraction, or zero if it is not a number.
func (e Environment) GetNumber(name string) int {
	value, _ := strconv.ParseFloat(e[name], 64)
	return int(value)
}
