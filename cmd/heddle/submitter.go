package main

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// submitterUmask is read before any goroutine creates a file, because umask(2) must modify the mask to read it.
var submitterUmask = readUmask()

func readUmask() messages.Umask {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return messages.NewUmask(fs.FileMode(mask))
}

// inheritFromSubmitter sets job.SubmitDir, and job.Umask unless it is already set, from this process.
func inheritFromSubmitter(job *client.Job) error {
	if job.Umask == "" && submitterUmask.Bits() != messages.DefaultUmaskBits {
		job.Umask = submitterUmask.String()
	}
	var err error
	job.SubmitDir, err = os.Getwd()
	if err != nil && job.Dir == "" && !job.Scratch {
		return fmt.Errorf("cannot determine the working directory (%w); change directory, "+
			"or pass --chdir or --scratch", err)
	}
	return nil
}
