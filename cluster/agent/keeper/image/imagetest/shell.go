package imagetest

import (
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// shellPrograms are the programs of this machine that the shell layer has in /bin.
var shellPrograms = []string{
	"bash", "cat", "dd", "env", "grep", "id", "ls", "mkdir", "readlink", "rm", "setsid", "sh", "sleep", "stat", "stty",
	"true", "tty",
}

// RequireRuntime skips the test unless this machine has runc, and permits the namespaces that an image needs.
func RequireRuntime(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("runc"); err != nil {
		t.Skip("runc is not installed, so no image can run")
	}
	if err := checkNamespaces(); err != nil {
		t.Skipf("this process may not create user and PID namespaces, so no image can run: %v", err)
	}
}

var checkNamespaces = sync.OnceValue(func() error {
	return exec.Command("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "true").Run()
})

// GetShellLayer returns an uncompressed layer with this machine's shells, some utilities, and their libraries.
var GetShellLayer = sync.OnceValue(func() Layer {
	sourcesByName := map[string]string{}
	var programPaths []string
	for _, name := range shellPrograms {
		programPaths = append(programPaths, testutil.Must(exec.LookPath(name)))
		sourcesByName["bin/"+name] = programPaths[len(programPaths)-1]
	}
	dependencies, _ := exec.Command("ldd", programPaths...).Output() // ldd fails for a static program.
	for _, match := range regexp.MustCompile(`\s(/\S+) \(0x`).FindAllStringSubmatch(string(dependencies), -1) {
		sourcesByName[match[1][1:]] = match[1]
	}
	var entries []Entry
	for _, name := range slices.Sorted(maps.Keys(sourcesByName)) {
		entries = append(entries, Executable(name, string(testutil.Must(os.ReadFile(sourcesByName[name])))))
	}
	return CompressLayer(testutil.BuildTar(entries...), Uncompressed)
})

// BuildShellImage returns the image of spec with the shell layer below its own layers.
func BuildShellImage(spec Spec) Image {
	spec.Layers = append([]Layer{GetShellLayer()}, spec.Layers...)
	return Build(spec)
}
