//go:build linux

package failures

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var shouldInstall = flag.Bool("install", false, "build and install the committed HEAD in each documented way")

// installScript installs the repository $0 below the current directory, in each way of docs/installing.md.
const installScript = `
git clone --quiet "file://$0" clone
make -C clone install PREFIX="$PWD/git"
make -C clone dist PLATFORMS="linux/$1"
(cd clone/dist && sha256sum -c SHA256SUMS)
dpkg-deb --extract clone/dist/heddle_*_"$1".deb package
mkdir -p archive/bin
tar xzf clone/dist/heddle_*_linux_"$1".tar.gz && install heddle_*/heddle archive/bin
rm -rf clone heddle_*
`

// sbatchScript submits a script through the links to the binary $0, and prints its output.
const sbatchScript = `
"$0" slurm install bin >/dev/null
printf '#!/bin/sh\n#SBATCH --job-name=hello --mem=50M --output=out\nsrun printenv SLURM_JOB_NAME\n' >job.sh
bin/sbatch --quiet --wait job.sh
cat out
`

func TestInstalledBinaryRunsJobAndBatchScript(t *testing.T) {
	if !*shouldInstall {
		t.Skip("run it with `make test-install`")
	}
	root := t.TempDir()
	runScript := func(t *testing.T, directory string, variables []string, args ...string) string {
		shell := exec.CommandContext(t.Context(), "sh", append([]string{"-ec"}, args...)...)
		shell.Dir, shell.Env, shell.Stderr = directory, append(os.Environ(), variables...), t.Output()
		output, err := shell.Output()
		testutil.RequireNoError(t, err)
		return string(output)
	}
	runScript(t, root, nil, installScript, testutil.Must(filepath.Abs("../..")), runtime.GOARCH)
	for _, prefix := range []string{"git", "package/usr", "archive"} {
		t.Run(prefix, func(t *testing.T) {
			binary := filepath.Join(root, prefix, "bin/heddle")
			s := startSite(t, testkit.SiteOptions{Agents: 1, Binary: binary})
			testutil.AssertEqual(t, "a local job's output", s.runHeddle("run", "--local", "--", "echo", "hi"), "hi")
			testutil.AssertEqual(t, "a job's output", s.runHeddle("run", "--", "printenv", "HEDDLE_NODE"), "node-1")
			testutil.AssertEqual(t, "the batch script's output",
				runScript(t, s.Dir, []string{"HEDDLE_CONTEXT=" + s.ContextFile}, sbatchScript, binary), "hello\n")
		})
	}
}
