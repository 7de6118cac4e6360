package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// mockGo is a mock of the go command that reports one module dependency.
const mockGo = `#!/bin/sh
case $1 in
build) while [ "$1" != -o ]; do shift; done; install -D /dev/null "$2" ;;
list) echo "example.com/library $PWD/library" ;;
env) echo "$PWD/goroot" ;;
esac
`

func TestPrereleaseDebianPackage(t *testing.T) {
	if _, err := exec.LookPath("dpkg-deb"); err != nil {
		t.Skip(err)
	}
	script, err := filepath.Abs("dist.sh")
	testutil.RequireNoError(t, err)
	dir := t.TempDir()
	for name, fileContent := range map[string]string{
		"bin/go": mockGo, ".build/heddle": "#!/bin/sh\n", "README.md": "", "docs/index.md": "",
		"library/LICENSE.txt": "terms of the library\n", "goroot/LICENSE": "terms of Go\n",
	} {
		path := filepath.Join(dir, name)
		testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testutil.RequireNoError(t, os.WriteFile(path, []byte(fileContent), 0o700))
	}
	runShell := func(command string) string {
		t.Helper()
		shell := exec.Command("sh", "-ec", command, script)
		shell.Dir, shell.Env = dir, append(os.Environ(), "PATH="+dir+"/bin:"+os.Getenv("PATH"))
		output, err := shell.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
		return string(output)
	}
	runShell(`"$0" dist 1.2.0-rc1 "" linux/amd64; dpkg-deb --raw-extract dist/*.deb root`)
	runShell(`dpkg --compare-versions "$(dpkg-deb --field dist/*.deb Version)" lt 1.2.0`)
	copyright := runShell("cat root/usr/share/doc/heddle/copyright")
	testutil.AssertContains(t, copyright, "Copyright:", "example.com/library", "terms of the library", "terms of Go")
	// Scripts must not call systemctl directly, because only deb-systemd-invoke applies policy-rc.d.
	if directCalls := runShell(`grep -E 'systemctl.*(start|stop|--now)' root/DEBIAN/p* || true`); directCalls != "" {
		t.Errorf("a maintainer script bypasses policy-rc.d: %s", directCalls)
	}
}
