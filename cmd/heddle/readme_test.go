//go:build linux

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const repositoryRoot = "../.."

// runInShell runs script in dir with an empty home directory, and the test binary as heddle on the PATH.
func runInShell(t *testing.T, dir, script string) string {
	t.Helper()
	home, bin := t.TempDir(), t.TempDir()
	program, _ := os.Executable()
	testutil.RequireNoError(t, os.Symlink(program, filepath.Join(bin, "heddle")))
	ctx, cancel := context.WithTimeout(t.Context(), 2*processTimeout)
	defer cancel()
	script = regexp.MustCompile(`(?m) &( +#.*)?$`).ReplaceAllLiteralString(script, ` & started="$started $!"`)
	shell := exec.CommandContext(ctx, "sh", "-ec", `trap 'kill $started 2>/dev/null || true; wait' EXIT`+"\n"+script)
	shell.Dir, shell.WaitDelay = dir, time.Minute
	shell.Env = append(os.Environ(), runAsHeddleVariable+"=1", "GORACE=atexit_sleep_ms=0", "HEDDLE_LISTEN=127.0.0.1:0",
		"PATH="+bin+":"+os.Getenv("PATH"), "XDG_CONFIG_HOME="+home, "XDG_STATE_HOME="+home)
	output, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	return string(output)
}

func readText(t *testing.T, path string) string {
	t.Helper()
	contents, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	return string(contents)
}

// extractCodeBlocks returns the contents of the fenced code blocks in page that are tagged with language.
func extractCodeBlocks(page, language string) (codeBlocks []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		codeBlocks = append(codeBlocks, block[1])
	}
	return codeBlocks
}

func TestReadmeCommandsSucceed(t *testing.T) {
	t.Parallel()
	readme := readText(t, filepath.Join(repositoryRoot, "README.md"))
	script := strings.Join(extractCodeBlocks(readme, "sh"), "")
	testutil.AssertContains(t, runInShell(t, t.TempDir(), script), "hello\n", "task 19 on dev-",
		"insufficient node capacity", "30 2 * * *")
	for _, target := range regexp.MustCompile(`(?m)^make (\w+)`).FindAllStringSubmatch(readme, -1) {
		testutil.AssertContains(t, readText(t, filepath.Join(repositoryRoot, "Makefile")), "\n"+target[1]+":")
	}
}

func TestGettingStartedCommandsSucceed(t *testing.T) {
	t.Parallel()
	script := strings.Join(extractCodeBlocks(readText(t, filepath.Join(repositoryRoot, "docs/getting-started.md")), "sh"), "")
	script = strings.NewReplacer("0.0.0.0:7460", "127.0.0.1:0", "heddle agent",
		"heddle agent --name second --cpu 4 --mem 4G").Replace(script)
	// The keeper exits after its agent, so the cleanup of t.TempDir could fail.
	dir := testutil.Must(os.MkdirTemp("", "heddle-"))
	defer os.RemoveAll(dir)
	testutil.AssertContains(t, runInShell(t, dir, script), "task 7 on dev-", "my turn\n", "in etl\n", "fired manually")
}

func TestDocumentedYAMLIsValid(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"jobs", "queues", "preemption", "from-slurm"} {
		for _, codeBlock := range extractCodeBlocks(readText(t, filepath.Join(repositoryRoot, "docs", page+".md")), "yaml") {
			_, err := config.Parse(codeBlock)
			if !strings.Contains(codeBlock, "queues:") {
				err = jobfile.Parse(new(client.Job), codeBlock, "")
			}
			if err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

func TestDemoScriptSucceeds(t *testing.T) {
	t.Parallel()
	testutil.AssertContains(t, runInShell(t, ".", "./demo.sh heddle"), "./access_test.go", " dev-3\n", "checksums are right")
}
