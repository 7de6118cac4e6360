package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
)

// restrictStdout makes a redirected stdout file accessible only to its owner. Call it before printing a secret.
func restrictStdout(cmd *cobra.Command) {
	file, isFile := cmd.OutOrStdout().(*os.File)
	if !isFile {
		return
	}
	if err := atomicfile.Restrict(file); err != nil {
		printNoticef(cmd, "warning: other users may be able to read the secret on standard output: %v", err)
	}
}
