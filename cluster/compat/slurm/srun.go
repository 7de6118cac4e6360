package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

// listMPITypes returns the values of --mpi. The default is pmi2, which here serves PMI version 1 only.
func listMPITypes() []string { return []string{"none", "pmi2"} }

func (call *invocation) runSrun(ctx context.Context, args []string) error {
	options := getSrunOptions()
	commandLine, command, err := call.parseJobCommandLine(options, args)
	if err != nil {
		return err
	}
	if commandLine.Get("mpi") == "list" {
		fmt.Fprintln(call.stdout, "MPI plugin types are...")
		for _, name := range listMPITypes() {
			fmt.Fprintln(call.stdout, "\t"+name)
		}
		return nil
	}
	if len(command) == 0 {
		return errors.New("no command given to execute")
	}
	settings, err := call.mergeJobSettings(options, readSrunVariables(options.buildTable(), commandLine), commandLine)
	if err != nil {
		return newOptionError(err)
	}
	s, err := call.newStep(settings, command)
	if err != nil {
		return newOptionError(err)
	}
	if settings.Has("jobid") {
		return s.runInExistingJob(ctx)
	}
	return s.runInNewJob(ctx)
}

// readSrunVariables returns the settings of srun's input variables, without those that commandLine contradicts.
func readSrunVariables(table getopt.Table, commandLine getopt.Settings) getopt.Settings {
	settings := slices.Concat(
		readVariables(table, "SLURM_", stepVariables), readVariables(table, "SRUN_", srunVariables))
	if !settings.Has("jobid") && !commandLine.Has("jobid") {
		return slices.Concat(readVariables(table, "SLURM_", allocationVariables), settings)
	}
	// The job's task count and its tasks per node determine each other, so an option that changes one replaces both.
	overriddenName := ""
	switch {
	case commandLine.Has("ntasks"):
		overriddenName = "ntasks-per-node"
	case commandLine.Has("ntasks-per-node"), commandLine.Has("nodes", "nodelist") && settings.Has("ntasks-per-node"):
		overriddenName = "ntasks"
	}
	return slices.DeleteFunc(settings, func(setting getopt.Setting) bool { return setting.Name == overriddenName })
}

func (s *step) runInExistingJob(ctx context.Context) error {
	reference, err := syntax.ParseJobReference(s.settings.Get("jobid"))
	if err != nil {
		return newOptionError(fmt.Errorf("invalid --jobid specification: %w", err))
	}
	if s.settings.Has("test-only") {
		return errors.New("--test-only is not supported within a job allocation")
	}
	if err := s.call.connectClient(); err != nil {
		return err
	}
	s.allocation, err = s.call.loadAllocation(ctx, reference)
	if err != nil {
		return fmt.Errorf("unable to confirm the allocation of job %s: %w", reference, err)
	}
	s.environment = launch.ParseEnvironment(os.Environ())
	if s.environment["SLURM_JOB_ID"] == s.allocation.variables["SLURM_JOB_ID"] {
		s.slotDirectory = s.environment[launch.DirectoryVariable]
	} else {
		s.environment = inheritEnvironment(s.allocation.variables)
	}
	if err := s.applyOptionsInExistingJob(ctx); err != nil {
		return s.newCreationError(err)
	}
	return s.runInAllocation(ctx)
}

func (s *step) runInNewJob(ctx context.Context) error {
	if s.settings.Has("relative") {
		return newOptionError(errors.New("--relative is valid only within a job allocation"))
	}
	job, err := s.call.buildJob(ctx, s.request, filepath.Base(s.command[0]))
	if err == nil && s.settings.Has("test-only") {
		job.Allocation = true
		return s.call.printForecast(ctx, job)
	}
	if err == nil {
		s.allocation, err = s.call.acquireAllocation(ctx, s.request, job)
	}
	if err != nil {
		return fmt.Errorf("Unable to allocate resources: %w", err) //nolint:staticcheck // Tools match Slurm's text.
	}
	s.environment = inheritEnvironment(s.allocation.variables)
	// The allocation already satisfies these options, and enforces the time limit.
	s.nodeRange, s.requiredNodes, s.timeLimit = nodeRange{}, nil, 0
	s.taskCount = s.computeShape(len(s.allocation.tasks)).taskCount
	return s.call.releaseAllocation(ctx, s.allocation, s.runInAllocation(ctx))
}
