package messages

import (
	"slices"
	"strings"
	"testing"
)

func TestProcessCheckValidatesUploads(t *testing.T) {
	digest := ArtifactDigest(strings.Repeat("a", digestLength))
	buildProcess := func(names ...string) (process Process) {
		for _, name := range names {
			process.Uploads = append(process.Uploads, Upload{Name: name, Digest: digest})
		}
		return process
	}
	buildSingle := func(upload Upload) Process {
		upload.Name = "x"
		return Process{Uploads: []Upload{upload}}
	}
	buildScript := func(format UploadFormat, command ...string) Process {
		return Process{IsScript: true, Command: command, Uploads: []Upload{{Name: "x", Digest: digest, Format: format}}}
	}
	for _, test := range []struct {
		process       Process
		expectedError string
	}{
		{buildProcess("a", "a.b", "dir/a", "dir/b", "..a"), ""},
		{buildProcess(""), "cannot name an upload"},
		{buildProcess("."), "cannot name an upload"},
		{buildProcess("/etc/passwd"), "cannot name an upload"},
		{buildProcess("a/../../b"), "cannot name an upload"},
		{buildProcess("a/"), "cannot name an upload"},
		{buildProcess("a\x00"), "control characters"},
		{buildProcess(strings.Repeat("a", maxFileNameBytes+1)), "too long"},
		{buildProcess("a", "a"), "two uploads are named"},
		{buildProcess("a/b/c", "a.b", "a"), `"a/b/c" is inside upload "a"`},
		{buildProcess(slices.Repeat([]string{"a"}, MaxUploads+1)...), "number of uploads"},
		{buildSingle(Upload{}), "exactly one"},
		{buildSingle(Upload{Digest: digest, NodePath: "/x"}), "exactly one"},
		{buildSingle(Upload{NodePath: "/x"}), ""},
		{buildSingle(Upload{NodePath: "x"}), "absolute path"},
		{buildSingle(Upload{Digest: digest[1:]}), "not a digest"},
		{buildSingle(Upload{Digest: digest[:30] + "/" + digest[31:]}), "not a digest"},
		{buildSingle(Upload{Digest: digest, Format: UploadZip + 1}), "unknown format"},
		{buildScript(UploadExecutable, "x", "argument"), ""},
		{buildScript(UploadExecutable), "no command"},
		{buildScript(UploadExecutable, "y"), "not the name of an upload"},
		{buildScript(UploadFile, "x"), "not the name of an upload"},
	} {
		err := test.process.Check()
		isExpected := err != nil && test.expectedError != "" && strings.Contains(err.Error(), test.expectedError)
		if !isExpected && (err != nil || test.expectedError != "") {
			t.Errorf("%.200s: the error is %v, expected %q", test.process.String(), err, test.expectedError)
		}
	}
}
