//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const latin1Name = "caf\xe9"

func TestInvalidUTF8IsRejected(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	c := testutil.Must(client.Open(admin.contextPath))
	defer c.Close()

	t.Run("command line", func(t *testing.T) {
		s := userSession{t, admin.dir, admin.contextPath}
		for _, command := range [][]string{{"submit"}, {"run"}, {"trigger", "create", "nightly", "--every", "1d"}} {
			for expected, arguments := range map[string][]string{
				`argument 1 of the command, "caf\xe9"`: {"--", "touch", latin1Name},
				`environment variable "TITLE"`:         {"--env", "TITLE=" + latin1Name, "--", "true"},
				`--chdir "caf\xe9"`:                    {"--chdir", latin1Name, "--", "true"},
				`--output "caf\xe9"`:                   {"--output", latin1Name, "--", "true"},
				`--env-file "caf\xe9"`:                 {"--env-file", latin1Name, "--", "true"},
			} {
				s.expectExit(exitUsage, expected, append(command, arguments...)...)
			}
		}
		directory := s.getPath(latin1Name)
		testutil.AssertEqual(t, "creating the directory", os.Mkdir(directory, 0o700), nil)
		submit := s.newProcess("submit", "--", "true")
		submit.Dir = directory
		testutil.AssertContains(t, submit.start(t).waitForResult().String(), "status 2", "the submit directory", "not valid UTF-8")
		s.expectExit(exitUsage, "not UTF-8", "submit", "--commands", s.writeFile("commands", "\ufefftouch "+latin1Name))
	})

	t.Run("Go client", func(t *testing.T) {
		for pointer, job := range map[string]client.Job{
			"/command/1":  {Command: []string{"touch", latin1Name}},
			"/commands/0": {Commands: []string{latin1Name}},
			"/env/TITLE":  {Command: []string{"true"}, Env: map[string]string{"TITLE": latin1Name}},
			"/env":        {Command: []string{"true"}, Env: map[string]string{latin1Name: "1"}},
			"/key":        {Command: []string{"true"}, Key: latin1Name},
		} {
			_, err := c.Submit(t.Context(), job)
			testutil.AssertEqual(t, "the code", client.CodeOf(err), client.CodeInvalid)
			testutil.AssertContains(t, fmt.Sprint(err), pointer, "not valid UTF-8")
			_, err = c.CreateTrigger(t.Context(), client.Trigger{Name: "nightly", Cron: "@daily", Job: job})
			testutil.AssertContains(t, fmt.Sprint(err), "/job"+pointer, "not valid UTF-8")
		}
	})

	t.Run("HTTP", func(t *testing.T) {
		for path, expected := range map[string]struct{ body, pointer string }{
			"/v1/apps":            {`{"command": ["touch", "%s"]}`, "/command/1"},
			"/v1/triggers":        {`{"name": "n", "cron": "@daily", "job": {"command": ["%s"]}}`, "/job/command/0"},
			"/ws/v1/cluster/apps": {`{"am-container-spec": {"commands": {"command": "%s"}}}`, "/am-container-spec/commands/command"},
		} {
			// Python's json module writes an undecodable byte of a file name as an unpaired surrogate.
			for _, value := range []string{latin1Name, `caf\udce9`} {
				body := strings.NewReader(fmt.Sprintf(expected.body, value))
				request := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, c.Context().Servers[0]+path, body))
				request.Header.Set("Authorization", "Bearer "+c.Context().Token)
				response := testutil.Must(http.DefaultClient.Do(request))
				testutil.AssertEqual(t, "the status of "+path, response.StatusCode, http.StatusBadRequest)
				testutil.AssertContains(t, string(testutil.Must(io.ReadAll(response.Body))), expected.pointer, "not valid UTF-8")
				response.Body.Close()
			}
		}
	})

	testutil.AssertEqual(t, "accepted jobs", len(runAndDecodeJSON[[]client.App](admin, "app", "list", "--all")), 0)
	testutil.AssertEqual(t, "accepted triggers", listTriggerNames(admin), "")
	const validText = "café \ufffd 😀 <&>"
	testutil.AssertEqual(t, "valid text", admin.getApp(admin.mustRun("submit", "--", "echo", validText)).Job.Command[1], validText)
}
