package client

import "sync"

// startInBackground calls fetch in a goroutine, and returns a function that waits for its result.
func startInBackground[Result any](fetch func() (Result, error)) (waitForResult func() (Result, error)) {
	waitForResult = sync.OnceValues(fetch)
	go func() { _, _ = waitForResult() }() // The caller receives the same values.
	return waitForResult
}
