//go:build compat

package compat

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var debianRootFS = flag.String("debian-rootfs", "", "the tar archive that testdata/build-rootfs.sh has written")

// writeDebianImage writes the Debian root file system as an OCI layout, because the nodes have no route to a registry.
// It returns the image's reference.
func (s *site) writeDebianImage() string {
	imagetest.RequireRuntime(s.t)
	if *debianRootFS == "" {
		s.t.Skip("-debian-rootfs is not set; run make test-compat RUN=InDebianImage")
	}
	layer := imagetest.CompressLayer(testutil.Must(os.ReadFile(*debianRootFS)), imagetest.Uncompressed)
	directory := filepath.Join(s.Dir, "debian")
	imagetest.WriteLayout(directory, map[string]imagetest.Image{
		"latest": imagetest.Build(imagetest.Spec{Layers: []imagetest.Layer{layer}}),
	})
	return "oci:" + directory + ":latest"
}

func TestPythonAndMPIInDebianImage(t *testing.T) {
	u := startMPISite(t, 1)
	imageFlag := "--image " + u.writeDebianImage() + " "
	// Each task counts the primes in its range with a process pool, which needs /dev/shm.
	u.writeFile("shared/primes.py", `
import getpass, math, multiprocessing, os
def is_prime(n): return n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1))
start = int(os.environ["HEDDLE_TASK_INDEX"]) * 25000
with multiprocessing.Pool(2) as pool:
    count = sum(pool.map(is_prime, range(start, start + 25000)))
print(count, os.environ["HEDDLE_NODE"], getpass.getuser(), os.path.exists("/usr/bin/runc"))`)
	output := u.runScript(u.enterDirectory("heddle run " + imageFlag + "--tasks 4 --cpu 1.5 -- python3 primes.py 2>log"))
	primeCount := 0
	for line := range strings.Lines(output) {
		var count int
		testutil.Must(fmt.Sscan(line, &count))
		primeCount += count
	}
	testutil.AssertEqual(t, "the count of primes below 100000", primeCount, 9592)
	testutil.AssertContains(t, output, "node-1 alice False", "node-2 alice False")

	// The ranks abort after the allreduce, because MPI_Finalize of MPICH 4.0 can hang with UCX over TCP.
	output = u.runFailingScript(u.enterDirectory(strings.Replace(runGang, "run ", "run "+imageFlag, 1) + "./mpich abort"))
	assertRankLines(t, output)
	testutil.AssertContains(t, output, "rank 1 aborted the MPI job with code 7")
}

func TestSparkInDebianImage(t *testing.T) {
	s := startSite(t, 1, "queues: [default]")
	reference, alice := s.writeDebianImage(), s.addUser("alice")
	alice.runYARNEnv()
	var flags string
	for _, prefix := range []string{"spark.yarn.appMasterEnv", "spark.executorEnv"} {
		flags += fmt.Sprintf("--conf %[1]s.YARN_CONTAINER_RUNTIME_TYPE=docker "+
			"--conf %[1]s.YARN_CONTAINER_RUNTIME_DOCKER_IMAGE=%[2]s ", prefix, reference)
	}
	j := alice.submitJob(loadEnvironment + sparkSubmit + flags + "--deploy-mode cluster job.py")
	j.assertSucceeds()
	testutil.AssertContains(t, j.readLogs(0), "RESULT "+computeSquareSums(numberCount)+"\n")
	testutil.AssertContains(t, alice.runScript("heddle app show "+string(j.id)), reference)
}
