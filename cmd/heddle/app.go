package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// getPageSize returns the page size for fetching at most limit items. A limit of zero means no limit.
func getPageSize(limit uint) int {
	if limit == 0 {
		return client.MaxPage
	}
	return int(min(limit, client.MaxPage))
}

func newAppListCommand() *cobra.Command {
	var query client.AppQuery
	var limit uint
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the live jobs, newest first", Args: cobra.NoArgs,
		Example: "  heddle app list\n  heddle app list --all --user alice --search backup --limit 20\n" +
			"  heddle app list --since 2h --node gpu-3",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			query.Limit = getPageSize(limit)
			listApps := c.StreamApps
			if limit > 0 && limit <= client.MaxPage {
				listApps = c.Apps // It reads no more jobs than it needs.
			}
			apps, err := client.Collect(listApps(cmd.Context(), query), int(limit))
			if err != nil {
				return err
			}
			includesEnded := query.All || !query.Since.IsZero() || !query.Until.IsZero()
			if len(apps) == 0 && !includesEnded && query.State == "" && !isJSONRequested(cmd) {
				defer printNoticef(cmd, "only live jobs are listed; --all adds those that have ended")
			}
			return printList(cmd, apps, "ID NAME USER QUEUE STATE TASKS USED SUBMITTED", func(a client.App) []any {
				return []any{
					a.ID, a.Name, a.User, a.Queue, formatJobState(a), formatTaskCounts(a.Counts), a.Used, a.Submitted,
				}
			})
		}),
	}
	cmd.Flags().BoolVarP(&query.All, "all", "a", false, "include the jobs that have ended")
	cmd.Flags().StringVar(&query.User, "user", "", "filter by `USER`")
	cmd.Flags().StringVar(&query.Queue, "queue", "", "filter by `QUEUE`, including its descendants")
	cmd.Flags().StringVar(&query.Search, "search", "", "list only jobs whose name contains `TEXT`")
	addTimeFlag(cmd, &query.Since, "since", "list only jobs that had not ended before this time; implies --all")
	addTimeFlag(cmd, &query.Until, "until", "list only jobs that were submitted by this time; implies --all")
	cmd.Flags().StringVar(&query.Node, "node", "", "list only jobs that have a task on `NODE`, or ended and had one")
	cmd.Flags().UintVar(&limit, "limit", 0, "list at most `N` jobs")
	addStateFlag(cmd, &query.State)
	return cmd
}

// formatJobState returns the state of app, followed by the reason that blocks its pending tasks, such as :held.
func formatJobState(app client.App) string {
	if app.WaitReason != "" && app.WaitReason != client.ReasonDependency {
		return string(app.State) + ":" + app.WaitReason
	}
	return string(app.State)
}

func newAppShowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Describe a job", Args: validateArguments,
		Example: "  heddle app show app-12\n  heddle app show app-12 --json | jq .counts",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			app, err := c.App(cmd.Context(), client.AppID(args[0]))
			if err != nil {
				return err
			}
			return printResult(cmd, app, func(t *table) {
				describeApp(t, app.App)
				describeJob(t, app.Job)
				t.writeField("Image digest", app.ImageDigest)
				for _, image := range app.WorkerImages {
					t.writeField("Worker image", strings.TrimSpace(image.Reference+" "+image.Digest))
				}
			})
		}),
	}
}

func describeApp(t *table, app client.App) {
	t.writeField("ID", app.ID)
	t.writeField("Name", app.Name)
	t.writeField("User", app.User)
	t.writeField("Queue", app.Queue)
	t.writeField("State", app.State)
	t.writeField("Held", formatNonZeroValue(app.Held))
	t.writeField("Begin", app.Begin)
	t.writeField("Message", app.Message)
	t.writeField("Tasks", formatTaskCounts(app.Counts))
	if !app.State.Ended() {
		t.writeField("Used", app.Used)
		t.writeField("Reserved", app.Reserved)
	}
	t.writeField("Submitted", app.Submitted)
	t.writeField("Started", app.Started)
	t.writeField("Ended", app.Ended)
	t.writeField("Ran for", formatNonZeroValue(roundDuration(app.GetRunTime(time.Now()))))
	t.writeField("Usage", fmt.Sprintf("%.3f core hours, %.3f GiB hours, %.3f GPU hours", app.Usage.Core, app.Usage.GiB, app.Usage.GPU))
	describeMeasurements(t, app.Measured)
	t.writeField("Trigger", app.Trigger)
	t.writeField("Due", app.Due)
	t.writeField("Preemptions", formatNonZeroValue(app.Preemptions))
	if app.Master {
		t.writeField("Master", fmt.Sprintf("attempt %d", app.Attempt))
		t.writeField("Master's UI", app.MasterURL)
	}
}

// describeMeasurements compares the CPU time and peak memory of a job's ended attempts with their requests.
func describeMeasurements(t *table, measured *client.Measurements) {
	if measured == nil {
		return
	}
	formatSeconds := func(seconds float64) string {
		if hours := seconds / time.Hour.Seconds(); hours >= 1000 { // A time.Duration overflows at 292 years.
			return fmt.Sprintf("%.0fh", hours)
		}
		return roundDuration(time.Duration(seconds * float64(time.Second))).String()
	}
	if measured.RequestedCPUSeconds > 0 {
		t.writeField("CPU time", fmt.Sprintf("%s, %.0f%% of the requested %s", formatSeconds(measured.CPUSeconds),
			100*measured.CPUSeconds/measured.RequestedCPUSeconds, formatSeconds(measured.RequestedCPUSeconds)))
	}
	memoryText := messages.MiB(measured.PeakMemMiB).String()
	if measured.RequestedMemMiB > 0 {
		memoryText += fmt.Sprintf(", %.0f%% of the requested %s",
			100*float64(measured.PeakMemMiB)/float64(measured.RequestedMemMiB), messages.MiB(measured.RequestedMemMiB))
	}
	if measured.Attempts > 1 {
		memoryText += fmt.Sprintf(", in task %d; the mean of %d attempts is %s", measured.PeakMemTask, measured.Attempts,
			messages.MiB(math.Round(measured.MeanPeakMemMiB)))
	}
	t.writeField("Peak memory", memoryText)
}

// describeJob prints the non-zero settings of job. It omits the values of environment variables.
func describeJob(t *table, job client.Job) {
	t.writeField("Command", job.FormatCommand())
	t.writeUploads(job.Script, job.Uploads)
	t.writeImage(&job)
	if size := job.Resources.String(); size != (client.Resources{}).String() {
		t.writeField("Each task", size)
	}
	t.writeField("Exclusive", formatNonZeroValue(job.Exclusive))
	t.writeField("Reservation", job.Reservation)
	t.writeField("Array", job.Array)
	t.writeField("Priority", formatNonZeroValue(job.Priority))
	t.writeField("Max parallel", formatNonZeroValue(job.MaxParallel))
	t.writeField("Gang", formatNonZeroValue(job.Gang))
	t.writeField("Allocation", formatNonZeroValue(job.Allocation))
	t.writeField("Job token", formatNonZeroValue(job.JobToken))
	t.writeField("Max per node", formatNonZeroValue(job.MaxPerNode))
	t.writeField("Timeout", formatNonZeroValue(job.Timeout))
	t.writeField("Signal", job.Signal)
	t.writeField("Signal target", string(job.SignalTarget))
	t.writeField("Master timeout", formatNonZeroValue(job.MasterTimeout))
	t.writeField("Retries", formatNonZeroValue(job.Retries))
	t.writeField("On lost", job.OnLost)
	t.writeField("No requeue", formatNonZeroValue(job.NoRequeue))
	t.writeField("After", strings.Trim(fmt.Sprint(job.After), "[]"))
	t.writeField("After any", strings.Trim(fmt.Sprint(job.AfterAny), "[]"))
	t.writeField("After failure", strings.Trim(fmt.Sprint(job.AfterFailure), "[]"))
	t.writeField("Singleton", formatNonZeroValue(job.Singleton))
	t.writeField("After each", strings.Trim(fmt.Sprint(job.AfterEach), "[]"))
	t.writeField("Partition", job.Partition)
	t.writeField("Requires", formatPairs(job.Require))
	t.writeField("Prefers", slices.Concat(job.PreferHosts, job.PreferRacks))
	t.writeField("Strict locality", formatNonZeroValue(job.StrictLocality))
	t.writeField("Avoids", job.AvoidHosts)
	t.writeField("Directory", job.Dir)
	t.writeField("Scratch", formatNonZeroValue(job.Scratch))
	t.writeField("Umask", job.Umask)
	t.writeField("Wait children", formatNonZeroValue(job.WaitChildren))
	t.writeField("Output", job.Output)
	t.writeField("Error", job.Error)
	t.writeField("Environment", slices.Sorted(maps.Keys(job.Env)))
	t.writeField("Env file", job.EnvFile)
	t.writeField("Notify", strings.Join(job.Notify, " "))
	t.writeField("Mail to", job.MailTo)
	t.writeField("Key", job.Key)
	t.writeField("Tags", formatPairs(job.Tags))
}

func (t *table) writeImage(job *client.Job) {
	t.writeField("Image", job.Image)
	for _, mount := range job.Mounts {
		t.writeField("Mount", mount.String())
	}
}

func formatNonZeroValue[T comparable](value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprint(value)
}

func formatPairs(pairs map[string]string) (pairTexts []string) {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		pairTexts = append(pairTexts, key+"="+pairs[key])
	}
	return pairTexts
}

func newAppTasksCommand() *cobra.Command {
	var query client.TaskQuery
	var limit uint
	cmd := &cobra.Command{
		Use: "tasks ID", Short: "List a job's tasks", Args: validateArguments,
		Example: "  heddle app tasks app-12\n  heddle app tasks app-12 --state failed --json",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			query.Limit = getPageSize(limit)
			tasks, err := client.Collect(c.Tasks(cmd.Context(), client.AppID(args[0]), query), int(limit))
			if err != nil {
				return err
			}
			return printList(cmd, tasks, "INDEX STATE NODE ATTEMPTS EXIT CAUSE TIME RESOURCES MESSAGE", buildTaskRow)
		}),
	}
	addStateFlag(cmd, &query.State)
	cmd.Flags().Int32Var(&query.From, "from", 0, "start at task index `N`")
	cmd.Flags().UintVar(&limit, "limit", 0, "list at most `N` tasks")
	return cmd
}

func buildTaskRow(task client.Task) []any {
	var exit, elapsed string
	if task.ExitCode != nil {
		exit = fmt.Sprint(*task.ExitCode)
	}
	if task.Started != nil && task.Ended != nil {
		elapsed = roundDuration(task.Ended.Sub(*task.Started)).String()
	} else if task.Started != nil {
		elapsed = roundDuration(time.Since(*task.Started)).String()
	}
	return []any{task.Index, task.State, task.Node, task.Attempts, exit, task.Cause, elapsed, task.Resources, task.Message}
}
