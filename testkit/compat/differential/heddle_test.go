//go:build linux

package differential

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const manualPath = "../../../docs/from-slurm.md"

// TestCasesOnHeddle compares Heddle with the values recorded from Slurm. With -rewrite it records only Heddle's side of
// the cases that are marked as different.
func TestCasesOnHeddle(t *testing.T) {
	manual := string(testutil.Must(os.ReadFile(manualPath)))
	heddle, site := startHeddle(t)
	skipJobIDs(t, site)
	datadriven.Walk(t, casesDirectory, func(t *testing.T, path string) {
		var differentCase *datadriven.TestData
		var transcript string
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			if (data.Cmd == differenceDirective) != (differentCase != nil) {
				data.Fatalf(t, "`%s` must follow exactly the cases that have `differs`", differenceDirective)
			}
			if differentCase != nil {
				assertDifferenceListed(t, differentCase, transcript, manual)
				differentCase = nil
				if data.Rewrite {
					return transcript
				}
			} else {
				transcript = heddle.runCase(t, data)
			}
			if data.HasArg("differs") {
				differentCase = new(*data)
			} else {
				assertTranscript(t, data, transcript)
			}
			return data.Expected
		})
		if differentCase != nil {
			differentCase.Fatalf(t, "`%s` is missing after the last case", differenceDirective)
		}
	})
}

func assertDifferenceListed(t *testing.T, data *datadriven.TestData, transcript, manual string) {
	name := data.CmdArgs[0].Key
	if transcript == data.Expected {
		deferErrorf(t, "%s: Heddle matches Slurm in %s; remove `differs`", data.Pos, name)
	}
	if !strings.Contains(manual, "`"+name+"`") {
		deferErrorf(t, "%s: %s does not list the case %s", data.Pos, manualPath, name)
	}
}

// startHeddle starts a cluster, and installs the Slurm commands for the account that runs the test.
func startHeddle(t testing.TB) (*cluster, *testkit.Site) {
	userName := testutil.Must(user.Current()).Username
	var options testkit.SiteOptions
	if os.Geteuid() == 0 {
		options.AgentFlags = []string{"--run-as", userName}
	}
	site, err := testkit.StartSite(t.Context(), options)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() {
		if err := site.Crashes(); err != nil {
			t.Error(err)
		}
		testutil.RequireNoError(t, site.Close())
	})
	for _, name := range []string{"node-1", "node-2"} {
		testutil.Must(site.AddAgent(t.Context(), name, "--hostname", name))
	}
	testutil.RequireNoError(t, site.AwaitNodes(t.Context(), len(site.Agents)))
	commandDirectory := filepath.Join(site.Dir, "bin")
	_, err = site.Run(t.Context(), "slurm", "install", commandDirectory)
	testutil.RequireNoError(t, err)

	userContext := site.Client.Context()
	userContext.Token = testutil.Must(site.Client.CreateToken(t.Context(), client.TokenRequest{User: userName})).Secret
	contextPath := filepath.Join(site.Dir, "user.json")
	testutil.RequireNoError(t, userContext.Save(contextPath))
	searchPath := commandDirectory + ":/usr/bin:/bin"
	return &cluster{
		environment: []string{"PATH=" + searchPath, client.ContextVariable + "=" + contextPath},
		user:        userName, host: testutil.Must(os.Hostname()), partition: "default", directory: site.Dir,
	}, site
}

// skipJobIDs uses the ids below minJobID, for jobs that are cancelled before they start.
func skipJobIDs(t testing.TB, site *testkit.Site) {
	job := client.Job{Command: []string{"true"}, Resources: client.Resources{CPU: 64}}
	repeatConcurrently(t, minJobID-1, func() error {
		submission, err := site.Client.Submit(t.Context(), job)
		if err == nil {
			_, err = site.Client.Cancel(t.Context(), submission.ID)
		}
		return err
	})
}

func repeatConcurrently(t testing.TB, count int, operation func() error) {
	var group errgroup.Group
	group.SetLimit(64)
	for range count {
		group.Go(operation)
	}
	testutil.RequireNoError(t, group.Wait())
}
