package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

const (
	// maxInlineScriptBytes is the size up to which a script is stored in the job, which saves the requests of an
	// upload.
	maxInlineScriptBytes = 32 << 10
	// maxScriptBytes is Slurm's default limit.
	maxScriptBytes = 4 << 20
)

// batchScript is a script with its arguments.
type batchScript struct {
	content []byte
	// path is empty unless the script was read from a file.
	path, defaultJobName string
	args                 []string
}

func (call *invocation) runSbatch(ctx context.Context, args []string) error {
	options := getSbatchOptions()
	commandLine, operands, err := call.parseJobCommandLine(options, args)
	if err != nil {
		return err
	}
	script, err := readBatchScript(commandLine, operands)
	if err != nil {
		return err
	}
	r, err := call.parseBatchRequest(options, commandLine, script)
	if err != nil {
		return newOptionError(err)
	}
	id, err := call.submitBatchJob(ctx, r, script)
	if err != nil {
		return fmt.Errorf("Batch job submission failed: %w", err) //nolint:staticcheck // Tools match Slurm's text.
	}
	if r.settings.Has("test-only") {
		return nil
	}
	switch {
	case r.settings.Has("parsable"):
		_, err = fmt.Fprintln(call.stdout, id)
	case !call.isQuiet:
		_, err = fmt.Fprintln(call.stdout, "Submitted batch job", id)
	}
	if err != nil {
		return fmt.Errorf("job %s was submitted, but its id could not be printed: %w", id, err)
	}
	if r.settings.Has("wait") {
		return call.waitForBatchJob(ctx, id)
	}
	return nil
}

func readBatchScript(commandLine getopt.Settings, operands []string) (batchScript, error) {
	if commandLine.Has("wrap") {
		if len(operands) > 0 {
			return batchScript{}, errors.New("script arguments are not permitted with --wrap")
		}
		// Slurm's wrapper also has the command on line 4, which the shell's error messages show.
		content := "#!/bin/sh\n# The command of sbatch --wrap:\n\n" + commandLine.Get("wrap") + "\n"
		return batchScript{content: []byte(content), defaultJobName: "wrap"}, nil
	}
	script, source := batchScript{defaultJobName: "sbatch"}, os.Stdin
	if len(operands) > 0 {
		var err error
		source, err = os.Open(operands[0])
		if err != nil {
			return script, fmt.Errorf("unable to open file %q: %w", operands[0], errors.Unwrap(err))
		}
		defer source.Close()
		script.defaultJobName, script.args = filepath.Base(operands[0]), operands[1:]
		script.path, err = filepath.Abs(operands[0])
		if err != nil {
			return script, err
		}
	}
	var err error
	script.content, err = io.ReadAll(io.LimitReader(source, maxScriptBytes+1))
	if err == nil && len(script.content) > maxScriptBytes {
		err = fmt.Errorf("the batch script exceeds %d MiB; move its data to a file", maxScriptBytes>>20)
	}
	return script, cmp.Or(err, syntax.CheckScript(script.content))
}

// parseBatchRequest combines the directives, the SBATCH_* variables and the command line, in that order of precedence.
func (call *invocation) parseBatchRequest(
	options optionSet, commandLine getopt.Settings, script batchScript,
) (*request, error) {
	words, hasForeignDirectives, err := syntax.ReadDirectives(script.content)
	if err != nil {
		return nil, err
	}
	table := options.buildTable()
	directives, operands, err := table.ParseUntilOperand(words)
	switch {
	case err != nil:
		return nil, fmt.Errorf("invalid #SBATCH directive: %w", err)
	case len(operands) > 0 && (operands[0] == "hetjob" || operands[0] == "packjob"):
		return nil, errors.New("heterogeneous jobs (#SBATCH hetjob) are not supported")
	case len(operands) > 0:
		return nil, fmt.Errorf("invalid directive found in the batch script: %.100q is not an option", operands[0])
	}
	variables := readVariables(table, "SBATCH_", sbatchVariables)
	settings, err := call.mergeJobSettings(options, directives, variables, commandLine)
	if err != nil {
		return nil, err
	}
	if hasForeignDirectives && !settings.Has("ignore-pbs") {
		if len(directives) == 0 {
			return nil, errors.New("#PBS and #BSUB directives are not supported; use #SBATCH, or pass --ignore-pbs")
		}
		call.printWarningf("#PBS and #BSUB directives are ignored")
	}
	return parseRequest(settings)
}

func (call *invocation) submitBatchJob(ctx context.Context, r *request, script batchScript) (syntax.JobID, error) {
	job, err := call.buildJob(ctx, r, script.defaultJobName)
	if err != nil {
		return 0, err
	}
	job.Command = launch.BuildCommand(script.args)
	requeueSetting, _ := r.settings.FindLast("requeue", "no-requeue")
	job.NoRequeue = requeueSetting.Name == "no-requeue"
	defaultOutput := "slurm-%j.out"
	if r.array.Indices != nil {
		if job.Gang {
			return 0, fmt.Errorf("--array is not supported for a job of %d nodes; submit a job for each index",
				job.Tasks)
		}
		job.Array, job.MaxParallel = syntax.Array{Indices: r.array.Indices}.String(), r.array.MaxParallel
		defaultOutput = "slurm-%A_%a.out"
	}
	job.Dir, err = resolveWorkingDirectory(r)
	if err != nil {
		return 0, err
	}
	spec := launch.Spec{
		Script: script.content, ScriptPath: script.path, Directory: job.Dir,
		Stdin:  cmp.Or(getStreamPattern(r, "input"), os.DevNull),
		Stdout: cmp.Or(getStreamPattern(r, "output"), defaultOutput), Stderr: getStreamPattern(r, "error"),
		IsAppendMode: r.isAppendMode, IsArray: job.Array != "",
	}
	if len(script.content) > maxInlineScriptBytes {
		spec.Script = nil
		path, err := writeTemporaryScript(script.content)
		defer os.Remove(path)
		if err != nil {
			return 0, err
		}
		job.Uploads = []client.Upload{{Name: launch.ScriptName, Path: path}}
	}
	environment := inheritEnvironment(job.Env)
	if job.Image != "" {
		if err := checkImageDirectory(&job); err != nil {
			return 0, err
		}
		mountStreamDirectories(&job, &spec)
		removeHostPathVariables(environment)
	}
	job.Env, err = encodeLaunchSpec(spec, environment, r)
	if err != nil {
		return 0, err
	}
	if r.settings.Has("test-only") {
		return 0, call.printForecast(ctx, job)
	}
	return call.submitJob(ctx, r, job)
}

// encodeLaunchSpec returns the variables of the launcher: spec, and those of source that --export selects.
func encodeLaunchSpec(spec launch.Spec, source launch.Environment, r *request) (map[string]string, error) {
	removeVariables(source, nodeVariablePrefixes)
	environment, err := exportEnvironment(source, r.settings.Get("export"))
	if err != nil {
		return nil, err
	}
	return spec.Encode(environment)
}

// getStreamPattern returns the file name pattern of the option input, output or error.
func getStreamPattern(r *request, option string) string {
	if pattern := r.settings.Get(option); pattern != "none" {
		return pattern
	}
	return os.DevNull
}

func writeTemporaryScript(content []byte) (path string, err error) {
	file, err := os.CreateTemp("", launch.ScriptName)
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), cmp.Or(err, file.Close())
}

// waitForBatchJob implements --wait. The exit status is the highest of all elements, and 1 for a terminated script.
func (call *invocation) waitForBatchJob(ctx context.Context, id syntax.JobID) error {
	call.client.Patience = unlimitedRetryTimeout
	app, err := call.client.Wait(ctx, id.GetAppID())
	if err != nil || app.State == client.Succeeded {
		return err
	}
	status := exitFailed
	query := client.TaskQuery{State: client.Failed, Limit: client.MaxPage}
	for task, err := range call.client.Tasks(ctx, app.ID, query) {
		if err != nil {
			return err
		}
		if task.Cause == client.CauseExit && task.ExitCode != nil {
			status = max(status, int(*task.ExitCode))
		}
	}
	return statusError{status: status}
}
