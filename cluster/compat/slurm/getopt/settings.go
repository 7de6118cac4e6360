package getopt

import (
	"slices"
	"strings"
)

// Setting is one occurrence of an option, under its canonical name.
type Setting struct{ Name, Value string }

// Settings lists occurrences of options in ascending order of precedence.
type Settings []Setting

// FindLast returns the setting with the highest precedence among those that have one of names.
func (s Settings) FindLast(names ...string) (Setting, bool) {
	for _, setting := range slices.Backward(s) {
		if slices.Contains(names, setting.Name) {
			return setting, true
		}
	}
	return Setting{}, false
}

// Has reports whether any of the options in names is set.
func (s Settings) Has(names ...string) bool {
	_, isSet := s.FindLast(names...)
	return isSet
}

// Get returns the effective value of the option name, or the empty string if it is not set.
func (s Settings) Get(name string) string {
	setting, _ := s.FindLast(name)
	return setting.Value
}

// GetList returns the comma-separated elements of every occurrence of the option name.
func (s Settings) GetList(name string) []string {
	var elements []string
	for _, setting := range s {
		if setting.Name == name {
			elements = append(elements, strings.FieldsFunc(setting.Value, func(r rune) bool { return r == ',' })...)
		}
	}
	return elements
}
