package jobfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func FuzzCommands(f *testing.F) {
	for _, inputText := range []string{
		"echo a\necho b", "# note\n\n  echo a # kept \r\n\t# note\recho b\r\n", "\ufeffecho a\n", "\xff\xfel\x00s\x00\n\x00",
		"", " \n#\n", "a\x00b", "caf\xe9",
	} {
		f.Add(inputText)
	}
	path := filepath.Join(f.TempDir(), "commands")
	f.Fuzz(func(t *testing.T, inputText string) {
		testutil.RequireNoError(t, os.WriteFile(path, []byte(inputText), 0o600))
		defer os.Remove(path)
		job := client.Job{Commands: []string{"from before"}}
		err := setCommands(&job, path)
		isBlankOrComment := func(line string) bool {
			return strings.TrimSpace(line) == "" || strings.HasPrefix(strings.TrimSpace(line), "#")
		}
		isInvalidCommand := func(line string) bool {
			return isBlankOrComment(line) || !utf8.ValidString(line) || strings.ContainsAny(line, "\x00\r\n")
		}
		if err == nil && (len(job.Commands) == 0 || slices.ContainsFunc(job.Commands, isInvalidCommand)) {
			t.Fatalf("input %q yields invalid commands %q", inputText, job.Commands)
		}
		if !utf8.ValidString(inputText) || strings.Contains(inputText, "\x00") {
			return // The input may be UTF-16, which the reference model does not decode.
		}
		lines := strings.FieldsFunc(strings.TrimPrefix(inputText, "\ufeff"), func(r rune) bool {
			return r == '\r' || r == '\n'
		})
		if expected := slices.DeleteFunc(lines, isBlankOrComment); (err == nil) != (len(expected) > 0) ||
			err == nil && !slices.Equal(job.Commands, expected) {
			t.Fatalf("input %q yields %q and error %v, expected %q", inputText, job.Commands, err, expected)
		}
	})
}
