package main

import (
	"fmt"
	"io"
	"time"

	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

const uploadProgressInterval = 100 * time.Millisecond

// newUploadProgressPrinter returns a callback that shows an upload's progress on one line of terminal, and erases the
// line afterwards. It returns nil if terminal is not a terminal.
func newUploadProgressPrinter(terminal io.Writer) func(client.UploadProgress) {
	if getTerminalWidth(terminal) == 0 {
		return nil
	}
	limiter := rate.Sometimes{Interval: uploadProgressInterval}
	return func(progress client.UploadProgress) {
		if progress.IsDone {
			fmt.Fprint(terminal, eraseLineSequence)
			return
		}
		limiter.Do(func() {
			line := fmt.Sprintf("uploading %s of %s (%d%%): %s", formatByteCount(progress.SentBytes),
				formatByteCount(progress.TotalBytes), 100*progress.SentBytes/max(1, progress.TotalBytes), progress.Name)
			fmt.Fprintf(terminal, "%s%.*s", eraseLineSequence, max(1, getTerminalWidth(terminal))-1, line)
		})
	}
}
