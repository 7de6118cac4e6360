//go:build linux

package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func Example() {
	cluster := startCluster() // A program would call client.Open("").
	defer cluster.Close()
	c, ctx := cluster.Client, context.Background()

	job, err := c.Submit(ctx, client.Job{Command: []string{"echo", "hello"}, Resources: client.Resources{CPU: 0.5}})
	if err != nil {
		log.Fatal(err)
	}
	endedJob, err := c.Logs(ctx, job.ID, client.LogOptions{Follow: true}, func(entry client.LogEntry) error {
		_, err := os.Stdout.Write(entry.Data)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(endedJob.ID, endedJob.State)
	// Output:
	// hello
	// app-1 succeeded
}

func ExampleMaster_Run() {
	cluster := startCluster()
	defer cluster.Close()
	c, ctx := cluster.Client, context.Background()

	// This master runs outside the cluster. A managed master would call client.OpenMaster instead.
	job, err := c.Submit(ctx, client.Job{Master: true, Unmanaged: true})
	if err != nil {
		log.Fatal(err)
	}
	master := c.Master(job.ID)
	workers, err := master.Run(ctx, []client.Work{
		{Key: 0, Command: []string{"true"}, Near: []string{"dev-2"}},
		{Key: 1, Command: []string{"true"}, Near: []string{"dev-1"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, worker := range workers {
		fmt.Println(worker.Key, worker.State, "on", worker.Node)
	}
	if err := master.Finish(ctx, client.Succeeded); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 0 succeeded on dev-2
	// 1 succeeded on dev-1
}
