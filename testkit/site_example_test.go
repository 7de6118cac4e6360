//go:build linux

package testkit_test

import (
	"context"
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
)

func ExampleStartSite() {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	defer cancel()
	site, err := testkit.StartSite(ctx, testkit.SiteOptions{Agents: 1})
	if err != nil {
		panic(err)
	}
	defer site.Close()

	job, err := site.Client.Submit(ctx, client.Job{Command: []string{"echo", "it survived"}})
	if err != nil {
		panic(err)
	}
	if err := site.Servers[0].Restart(); err != nil { // Restart sends SIGKILL.
		panic(err)
	}
	app, err := site.Client.Wait(ctx, job.ID)
	fmt.Println(app.State, err)
	// Output: succeeded <nil>
}
