package messages

import (
	"slices"
	"strings"
	"testing"
)

func TestCheckRejectsWhatLinuxCannotExecute(t *testing.T) {
	const longestString, longestPath = 131071, 4095
	buildPadding := func(size int) string { return strings.Repeat("x", size) }
	setters := map[string]func(spec *JobSpec, excessBytes int){
		"argument 1": func(s *JobSpec, excessBytes int) {
			s.Process.Command = []string{"echo", buildPadding(longestString + excessBytes)}
		},
		`"A"`: func(s *JobSpec, excessBytes int) {
			s.Process.Env = []string{"A=" + buildPadding(longestString-2+excessBytes)}
		},
		"command 2": func(s *JobSpec, excessBytes int) {
			s.Process.Command, s.Commands = nil, []string{"true", buildPadding(longestString + excessBytes)}
		},
		"arguments and variables": func(s *JobSpec, excessBytes int) {
			s.Process.Command = slices.Repeat([]string{"x"}, MaxProcessEntries+excessBytes)
		},
		"program": func(s *JobSpec, excessBytes int) {
			s.Process.Command = []string{buildPadding(longestPath + excessBytes)}
		},
		"--chdir":    func(s *JobSpec, excessBytes int) { s.Process.Dir = buildPadding(longestPath + excessBytes) },
		"--output":   func(s *JobSpec, excessBytes int) { s.Process.OutputPath = buildPadding(longestPath + excessBytes) },
		"--env-file": func(s *JobSpec, excessBytes int) { s.Process.EnvFile = buildPadding(longestPath + excessBytes) },
	}
	for parameter, set := range setters {
		spec := JobSpec{Process: Process{Command: []string{"true"}}}
		set(&spec, 0)
		if err := spec.Check(); err != nil {
			t.Errorf("%s at the limit was rejected: %v", parameter, err)
		}
		set(&spec, 1)
		if err := spec.Check(); err == nil || !strings.Contains(err.Error(), parameter) {
			t.Errorf("%s above the limit: error %v, expected one that names it", parameter, err)
		}
	}
}
