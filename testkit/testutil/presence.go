package testutil

import (
	"fmt"
	"os"
	"testing"
)

// WaitUntilPresence waits until the existence of path equals expected.
func WaitUntilPresence(t testing.TB, path string, expected bool) {
	t.Helper()
	WaitUntil(t, fmt.Sprintf("the presence of %s is %t", path, expected), func() bool {
		_, err := os.Stat(path)
		return (err == nil) == expected
	})
}
