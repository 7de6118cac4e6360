package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
)

// withLocalCluster calls callback with a client of a temporary cluster whose only node is this machine.
func withLocalCluster(cmd *cobra.Command, callback func(*client.Client) error) error {
	cluster, err := local.Start(cmd.Context(), local.Options{Nodes: 1})
	if err != nil {
		return err
	}
	cluster.Client.OnUploadProgress = newUploadProgressPrinter(cmd.ErrOrStderr())
	err = callback(cluster.Client)
	return cmp.Or(cluster.Close(), err)
}
