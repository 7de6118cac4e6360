// Package testutil provides the assertions and polling helpers that Heddle's own tests share. The package is internal,
// and imports no other Heddle package, so any test can import it.
package testutil

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	// Timeout bounds each wait, and is long enough for a heavily loaded machine.
	Timeout      = 3 * time.Minute
	pollInterval = 5 * time.Millisecond
	// dataVariable is the environment variable that contains the path of the public test data directory.
	dataVariable = "HEDDLE_TEST_DATA"
)

// Must returns value, and panics if err is not nil.
func Must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// RequireNoError ends the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// AssertEqual fails the test unless actual equals expected. The description names the value.
func AssertEqual[Value comparable](t testing.TB, description string, actual, expected Value) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s is %v, expected %v", description, actual, expected)
	}
}

// AssertContains fails the test unless actualText contains each of the substrings.
func AssertContains(t testing.TB, actualText string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(actualText, substring) {
			t.Errorf("%q does not contain %q", actualText, substring)
		}
	}
}

// AssertError fails the test unless err is an error whose message contains each of the substrings.
func AssertError(t testing.TB, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("the error is nil, expected one that contains %q", substrings)
		return
	}
	AssertContains(t, err.Error(), substrings...)
}

// WaitUntilNoError polls checkCondition until it returns nil, and ends the test with its last error after Timeout.
func WaitUntilNoError(t testing.TB, checkCondition func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for interval := pollInterval; ; interval = min(2*interval, 10*pollInterval) {
		err := checkCondition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %s: %v", Timeout, err)
		}
		time.Sleep(interval)
	}
}

// WaitUntil polls condition until it is true, and ends the test after Timeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	WaitUntilNoError(t, func() error {
		if condition() {
			return nil
		}
		return fmt.Errorf("condition not met: %s", description)
	})
}

// GetDataPath returns the path of a file or directory in the public test data.
// It skips the test if HEDDLE_TEST_DATA is not set, and fails it if the path does not exist.
func GetDataPath(t testing.TB, relativePath string) string {
	t.Helper()
	directory := os.Getenv(dataVariable)
	if directory == "" {
		t.Skipf("set %s to the directory of the public test data", dataVariable)
	}
	path := filepath.Join(directory, relativePath)
	_, err := os.Stat(path)
	RequireNoError(t, err)
	return path
}
