//go:build linux

package keeper

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// directoryScript is a getent that returns canonical names, and root for uid 0.
const directoryScript = `case $2 in
	heddle-bob) echo 'heddle-bob@corp.example:*:61001:61000:Bob:/home/bob:/bin/sh';;
	heddle-eve) printf '%s\n' 'CORP\heddle-eve:*:61002:61000:Eve:/home/eve:/bin/sh';;
	0) echo 'root:x:0:0:root:/root:/bin/sh';;
	*) exit 2;;
esac`

// mockNameService puts getent and id first in PATH, and returns a function that replaces the script of getent.
func mockNameService(t *testing.T) (setGetent func(script string)) {
	directory := t.TempDir()
	t.Setenv("PATH", directory+":"+os.Getenv("PATH"))
	writeScript := func(name, script string) {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(directory, name), []byte("#!/bin/sh\n"+script), 0o755))
	}
	writeScript("id", "echo 61000 61005")
	writeScript("getent", directoryScript)
	return func(script string) { writeScript("getent", script) }
}

func TestDirectoryAccountMayHaveCanonicalName(t *testing.T) {
	mockNameService(t)
	for name, expectedUID := range map[string]int{"heddle-bob": 61001, "heddle-eve": 61002} {
		if user, err := findAccount(nameColumn, name); err != nil || user == nil || user.uid != expectedUID {
			t.Errorf("%s resolves to %+v, %v; expected uid %d", name, user, err, expectedUID)
		}
	}
	for _, name := range []string{"0", "heddle-unknown"} {
		if user, err := findAccount(nameColumn, name); user != nil || err != nil {
			t.Errorf("%s resolves to %+v, %v; expected no account", name, user, err)
		}
	}
}

func TestDirectoryOutageIsDistinguishedFromMissingAccount(t *testing.T) {
	setGetent := mockNameService(t)
	var detector outageDetector
	start := time.Now()
	assertLookup := func(name string, elapsed time.Duration, isExpected bool, expectedErr error) {
		t.Helper()
		user, err := detector.findAccount(name, start.Add(elapsed))
		if (user != nil) != isExpected || !errors.Is(err, expectedErr) {
			t.Errorf("%s resolves to %+v, %v; expected found=%t, %v", name, user, err, isExpected, expectedErr)
		}
	}
	assertLookup("heddle-unknown", 0, false, nil)
	assertLookup("heddle-bob", 0, true, nil)
	assertLookup("heddle-unknown", 0, false, nil)
	setGetent("exit 2")
	assertLookup("heddle-bob", 2*maxOutage, false, errDirectoryOutage)
	assertLookup("heddle-eve", 2*maxOutage, false, errDirectoryOutage)
	assertLookup("root", 2*maxOutage, true, nil)
	assertLookup("heddle-bob", 4*maxOutage, false, nil)
}

func TestNameServiceTimeoutIsAnError(t *testing.T) {
	t.Parallel()
	_, _, err := runNameServiceTool(10*time.Millisecond, "sh", "-c", "sleep 600; true")
	testutil.AssertError(t, err, "did not finish")
}

func TestFailingDirectoryServiceIsNodeFault(t *testing.T) {
	setGetent := mockNameService(t)
	var cache accountCache
	user, err := cache.lookUpAccount("heddle-bob")
	if err != nil || user == nil || !slices.Equal(user.credential.Groups, []uint32{61000, 61005}) {
		t.Fatalf("heddle-bob resolves to %+v, %v", user, err)
	}
	for _, script := range []string{"exit 2", "exit 1", "kill -9 $$"} {
		setGetent(script)
		if _, err := cache.lookUpAccount("heddle-eve"); !errors.Is(err, isolation.ErrNode) {
			t.Errorf("with a getent that runs %q the error is %v; expected a node fault", script, err)
		}
	}
}
