//go:build linux

package failures

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// sharedGroupID is a supplementary group of an agent that is not root.
const sharedGroupID = 42100

// imageSite is a site with a registry on loopback, and a directory "work" that every account may write.
type imageSite struct {
	siteFixture
	registry *imagetest.Registry
}

func startImageSite(t *testing.T, agentCount int) imageSite {
	markParallelUnlessShort(t)
	imagetest.RequireRuntime(t)
	s := imageSite{startSite(t, testkit.SiteOptions{Agents: agentCount}), imagetest.StartRegistry(t)}
	testutil.RequireNoError(t, os.Chmod(s.Dir, 0o711))
	s.createDirectory("work", 0o777)
	return s
}

func (s imageSite) createDirectory(name string, mode os.FileMode) string {
	testutil.RequireNoError(s.t, os.Mkdir(s.getPath(name), 0o700))
	testutil.RequireNoError(s.t, os.Chmod(s.getPath(name), mode))
	return s.getPath(name)
}

// addUnprivilegedAgent starts an agent that is not root: as nobody, if this process is root.
func (s imageSite) addUnprivilegedAgent() *testkit.Process {
	token := testutil.Must(s.Client.CreateJoinToken(s.newContext(), client.JoinTokenRequest{}))
	agent := testutil.Must(s.NewAgent("unprivileged", "--join", token.Token))
	if os.Getuid() == 0 {
		// The account may be unable to reach the binary by its path.
		script := fmt.Sprintf(`mkdir -p "$3" && chown nobody "$3" && exec setpriv --reuid nobody --regid "$(id -g nobody)" `+
			`--groups %d --pdeathsig keep /proc/self/fd/9 "$@" 9<"$0"`, sharedGroupID)
		agent.Binary, agent.Args = "sh", append([]string{"-c", script, agent.Binary}, agent.Args...)
	}
	testutil.RequireNoError(s.t, agent.Start())
	s.waitForNode(agent.Name, "ready")
	return agent
}

func buildMarkedImage(marker, platform string) imagetest.Image {
	layer := imagetest.BuildLayer(imagetest.File("marker", marker+"\n"))
	return imagetest.BuildShellImage(imagetest.Spec{Layers: []imagetest.Layer{layer}, Platform: platform})
}

// runInImage returns the output of `heddle run` for a shell script in the directory "work".
func (s imageSite) runInImage(reference, script string, flags ...string) (string, error) {
	arguments := slices.Concat([]string{"run", "--image", reference, "--chdir", s.getPath("work")}, flags)
	return s.Run(s.newContext(), append(arguments, "--", "sh", "-c", script)...)
}

func (s imageSite) requireOutput(reference, script string, flags ...string) string {
	s.t.Helper()
	output, err := s.runInImage(reference, script, flags...)
	testutil.RequireNoError(s.t, err)
	return output
}

func (s imageSite) buildImageJob(reference, script string) client.Job {
	job := s.buildShellJob(script)
	job.Image, job.Dir = reference, s.getPath("work")
	return job
}

// assertLayersApply runs a multi-platform image with a zstd layer and whiteouts.
func (s imageSite) assertLayersApply(flags ...string) {
	layers := []imagetest.Layer{
		imagetest.BuildLayer(imagetest.File("d/deleted", ""), imagetest.File("d/kept", ""), imagetest.File("e/old", "")),
		imagetest.CompressLayer(testutil.BuildTar(
			imagetest.File("d/.wh.deleted", ""), imagetest.File("e/.wh..wh..opq", ""), imagetest.File("e/new", ""),
		), imagetest.Zstd),
	}
	index := imagetest.BuildIndex(
		buildMarkedImage("other", "linux/s390x"), imagetest.BuildShellImage(imagetest.Spec{Layers: layers}))
	output := s.requireOutput(s.registry.Push("layers:1", index), "echo /d/* /e/* /marke*", flags...)
	testutil.AssertEqual(s.t, "the image's files", output, "/d/kept /e/new /marke*\n")
}

func TestImagesUnderARootAgentWithTwoAccounts(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("this test needs root")
	}
	s := startImageSite(t, 1)
	flagsByUser := map[string][]string{}
	for _, name := range []string{"nobody", "daemon"} {
		s.runHeddle("token", "create", name, "--out", name+".json")
		flagsByUser[name] = []string{"--context", s.getPath(name + ".json")}
		s.assertLayersApply(flagsByUser[name]...)
	}

	reference := s.registry.Push("private:1", buildMarkedImage("private", ""))
	s.registry.RequireLogin("private", "ann", "password")
	home := s.createDirectory("home", 0o700)
	imagetest.WriteDockerConfig(home, s.registry.Host, "ann", "password")
	testutil.RequireNoError(t, exec.Command("chown", "--recursive", "nobody", home).Run())
	loginFlag := "--env=DOCKER_CONFIG=" + home + "/.docker"
	output := s.requireOutput(reference, "cat /marker; id -un >owner; stat -c %U owner",
		append(flagsByUser["nobody"], loginFlag)...)
	testutil.AssertEqual(t, "the output", output, "private\nnobody\n")

	// The other account gets neither the credentials nor the cached image, even by its digest.
	digestReference := s.registry.Host + "/private@" + buildMarkedImage("private", "").Digest.String()
	for _, flags := range [][]string{flagsByUser["daemon"], append(flagsByUser["daemon"], loginFlag)} {
		output, err := s.runInImage(digestReference, "cat /marker", flags...)
		testutil.AssertError(t, err, "cannot provide the image")
		testutil.AssertEqual(t, "the other account's output", output, "")
	}
}

func TestImagesUnderAnAgentThatIsNotRoot(t *testing.T) {
	s := startImageSite(t, 0)
	agent := s.addUnprivilegedAgent()
	s.assertLayersApply()
	reference := s.registry.Push("shell:1", buildMarkedImage("marker", ""))
	output := s.requireOutput(reference, "id -u; ls -A /site/unprivileged", "--mount", s.Dir+":/site:ro")
	testutil.AssertEqual(t, "the uid and the data directory", output,
		s.runHeddle("run", "--chdir", "/", "--", "id", "-u")+"\n")
	if os.Getuid() == 0 {
		testutil.RequireNoError(t, os.Chown(s.createDirectory("work/group", 0o770), 0, sharedGroupID))
		s.requireOutput(reference, "echo >group/file")
	}

	id := s.submitJob(s.buildImageJob(reference, "echo private >/note; echo >>started; await go; cat /note >result"))
	s.waitForLines("work/started", 1)
	testutil.RequireNoError(t, agent.Restart())
	testutil.AssertEqual(t, "the step's output", s.runHeddle("exec", string(id), "--", "cat", "/note"), "private")
	s.touchFile("work/go")
	s.waitForFinalState(id, client.Succeeded)
	s.assertLineCount("work/started", 1)
	s.assertLineCount("work/result", 1)
}

func TestAllTasksRunOneDigestWhenTheTagMoves(t *testing.T) {
	s := startImageSite(t, 1)
	firstImage := buildMarkedImage("first", "")
	reference := s.registry.Push("app:latest", firstImage)
	job := s.buildImageJob(reference, "echo $HEDDLE_NODE $(cat /marker) >>markers; await go")
	job.Tasks, job.MaxPerNode = 2, 1
	id := s.submitJob(job)
	s.waitForLines("work/markers", 1)
	s.registry.Push("app:latest", buildMarkedImage("second", ""))
	testutil.Must(s.AddAgent(s.newContext(), "node-2"))
	testutil.AssertEqual(t, "the markers", strings.Join(s.waitForLines("work/markers", 2), ", "), "node-1 first, node-2 first")
	s.touchFile("work/go")
	s.waitForFinalState(id, client.Succeeded)
	testutil.AssertContains(t, s.runHeddle("app", "show", string(id)), firstImage.Digest.String())
	testutil.AssertEqual(t, "the marker of a new job", s.requireOutput(reference, "cat /marker"), "second\n")
}

func TestUnusableImagesFailTheJobButNotTheNode(t *testing.T) {
	s := startImageSite(t, 1)
	corruptImage := buildMarkedImage("corrupt", "")
	s.registry.Corrupt(corruptImage.Layers[1].Blob)
	for _, reference := range []string{
		s.registry.Host + "/absent:1",
		s.registry.Push("platform:1", buildMarkedImage("other", "linux/s390x")),
		s.registry.Push("corrupt:1", corruptImage),
	} {
		job := s.buildImageJob(reference, "echo >>started")
		job.Tasks = 8
		id := s.submitJob(job)
		s.waitForFinalState(id, client.Failed)
		hasCause := func(task client.Task) bool { return task.Cause == client.CauseImage }
		testutil.AssertEqual(t, "whether a task has failed on "+reference, slices.ContainsFunc(s.listTasks(id), hasCause), true)
	}
	s.assertLineCount("work/started", 0)

	s.registry.Intercept(func(writer http.ResponseWriter, _ *http.Request, _ http.Handler) {
		writer.WriteHeader(http.StatusServiceUnavailable)
	})
	id := s.submitJob(s.buildImageJob(s.registry.Host+"/corrupt:1", "true"))
	s.waitUntilNoError(func() error {
		explanation := s.runHeddle("why", string(id))
		return checkCondition(strings.Contains(explanation, "503"), "the explanation lacks the outage: %s", explanation)
	})
	s.waitForNode("node-1", "ready")
	s.registry.Intercept(nil)
	s.waitForFinalState(id, client.Succeeded)
}

func TestEveryKindOfJobRunsInAnImage(t *testing.T) {
	s := startImageSite(t, 2)
	reference := s.registry.Push("shell:1", imagetest.BuildShellImage(imagetest.Spec{
		Layers: []imagetest.Layer{imagetest.BuildLayer(imagetest.File("marker", "marker\n"))},
		Config: v1.Config{Cmd: []string{"sh", "-c", "cat /marker >>trigger"}},
	}))
	output := s.requireOutput(reference, "cat /marker; grep -c . $HEDDLE_GANG_HOSTFILE", "--gang", "--tasks", "2")
	testutil.AssertEqual(t, "the gang's lines", fmt.Sprint(countOccurrences(strings.Fields(output))), "map[2:2 marker:2]")

	testutil.Must(s.Client.CreateTrigger(s.newContext(), client.Trigger{
		Name: "image", Cron: "0 0 0 1 1 ? 2099", TZ: "UTC", Job: client.Job{Image: reference, Dir: s.getPath("work")},
	}))
	testutil.Must(s.Client.FireTrigger(s.newContext(), "image"))
	testutil.AssertEqual(t, "the trigger's output", s.waitForLines("work/trigger", 1)[0], "marker")

	// The steps of a batch job start through the node's binary, with the job's token.
	script := "#!/bin/sh\nsrun --ntasks 2 cat /marker\n"
	testutil.RequireNoError(t, os.WriteFile(s.getPath("work/batch"), []byte(script), 0o644))
	s.runHeddle("slurm", "sbatch", "--wait", "--nodes", "2", "--container-image", reference, "--chdir", s.getPath("work"),
		"--output", s.createDirectory("logs", 0o777)+"/batch", "work/batch")
	testutil.AssertEqual(t, "the batch job's output", strings.Join(s.readLines("logs/batch"), " "), "marker marker")
	_, err := s.Run(s.newContext(), "slurm", "sbatch", "--container-image", reference, "--chdir", "/opt", "work/batch")
	testutil.AssertError(t, err, "/opt is a system directory")

	master := s.buildImageJob(reference, `cat "$HEDDLE_CONTEXT" >context.json; echo >>master; await worker`)
	master.Master = true
	id := s.submitJob(master)
	s.waitForLines("work/master", 1)
	masterClient := testutil.Must(client.New(testutil.Must(client.LoadContext(s.getPath("work/context.json")))))
	defer masterClient.Close()
	testutil.Must(masterClient.Allocate(s.newContext(), id, client.AllocateRequest{Asks: []client.Ask{
		{Count: 1, Command: []string{"sh", "-c", "cat /marker >>worker"}},
	}}))
	testutil.AssertEqual(t, "the worker's output", s.waitForLines("work/worker", 1)[0], "marker")
	s.waitForFinalState(id, client.Succeeded)
}
