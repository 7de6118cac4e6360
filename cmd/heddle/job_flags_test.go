package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestEnvAllKeepsTheSearchPathsOfAnImage(t *testing.T) {
	t.Setenv("PYTHONPATH", "/host")
	t.Setenv("SEED", "7")
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{"all.yaml": "env_all: true", "both.yaml": "env_all: true\nimage: debian"} {
		testutil.RequireNoError(t, os.WriteFile(name, []byte(content), 0o644))
	}
	for flags, expected := range map[string]string{
		"--env-all":                                 "/host",
		"--env-all --image debian":                  "",
		"--file all.yaml --image debian":            "",
		"--file both.yaml":                          "",
		"--image debian --env-all --env PYTHONPATH": "/host",
	} {
		cmd := &cobra.Command{}
		jobFlags := addJobFlags(cmd)
		testutil.RequireNoError(t, cmd.ParseFlags(strings.Fields(flags)))
		job := testutil.Must(jobFlags.buildJob([]string{"true"}))
		testutil.AssertEqual(t, "PYTHONPATH with "+flags, job.Env["PYTHONPATH"], expected)
		testutil.AssertEqual(t, "SEED with "+flags, job.Env["SEED"], "7")
	}
}
