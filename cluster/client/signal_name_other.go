//go:build !unix

package client

import "os"

// getSignalName returns the name of one of the two signals that exist on every platform.
func getSignalName(signal os.Signal) string {
	if signal == os.Kill {
		return "SIGKILL"
	}
	return "SIGINT"
}
