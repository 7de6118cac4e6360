package messages

import (
	"cmp"
	"strings"
	"unicode/utf8"
)

// checkEncoding rejects a string that is not valid UTF-8, because the API's JSON encoding would alter its bytes.
func (p *Process) checkEncoding() error {
	for index, argument := range p.Command {
		if !utf8.ValidString(argument) {
			return Invalid("argument %d of the command, %.200q, is not valid UTF-8; "+
				"put it in a script, or produce its bytes with printf under sh -c", index, argument)
		}
	}
	for _, entry := range p.Env {
		if !utf8.ValidString(entry) {
			name, _, _ := strings.Cut(entry, "=")
			return Invalid("the environment variable %.200q is not valid UTF-8; unset it, or set it in a script", name)
		}
	}
	return cmp.Or(
		checkPathEncoding("--chdir", p.Dir), checkPathEncoding("--output", p.OutputPath),
		checkPathEncoding("--env-file", p.EnvFile), checkPathEncoding("the submit directory", p.SubmitDir),
		checkPathEncoding("--error", p.ErrorPath),
	)
}

func checkPathEncoding(parameter, path string) error {
	if utf8.ValidString(path) {
		return nil
	}
	return Invalid("%s %.200q is not valid UTF-8; rename it, or access it through a symbolic link", parameter, path)
}
