// Package batch is the part of the launcher that describes an allocation and prepares a batch script.
package batch

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

// PrepareScript sets the variables and the standard streams of the batch script, and returns its command.
func PrepareScript(l *launch.Launcher, args []string) ([]string, error) {
	e := l.Environment
	identity := Identity{
		Job:     syntax.ConvertAppID(client.AppID(e["HEDDLE_APP_ID"])),
		JobName: e["SLURM_JOB_NAME"], User: e["SLURM_JOB_USER"], Node: e["HEDDLE_NODE"],
	}
	if l.Spec.IsArray {
		identity.ArrayIndex = new(syntax.ArrayIndex(e.GetNumber("HEDDLE_TASK_INDEX")))
	}
	nodes, err := listHosts(e)
	if err != nil {
		return nil, err
	}
	cpuCount := max(1, e.GetNumber("HEDDLE_CPUS"))
	DescribeAllocation(e, identity, nodes, slices.Repeat([]int{cpuCount}, len(nodes)))
	e.SetNumber(cpuCount, "SLURM_CPUS_ON_NODE")
	e.SetNumber(0, "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS")
	e[launch.DirectoryVariable] = l.PrivateDirectory
	e["ENVIRONMENT"] = "BATCH"
	e["HOSTNAME"], e["SLURMD_NODENAME"] = nodes[0], nodes[0]
	l.DescribeGPUs("SLURM_JOB_GPUS")
	if err := redirectStreams(l.Spec, identity); err != nil {
		return nil, err
	}
	command, err := writeScript(l)
	return append(command, args...), err
}

// OpenOutputFile opens a file for the output of a job or a step. Writes always append, since processes may share it.
func OpenOutputFile(path string, isAppendMode bool) (*os.File, error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !isAppendMode {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path, flags, 0o666)
}

func redirectStreams(spec launch.Spec, identity Identity) error {
	for _, stream := range []struct {
		descriptor      int
		option, pattern string
	}{
		{unix.Stdout, "--output", spec.Stdout},
		{unix.Stderr, "--error", cmp.Or(spec.Stderr, spec.Stdout)},
		{unix.Stdin, "--input", spec.Stdin},
	} {
		path := identity.ExpandPath(spec.Directory, stream.pattern)
		var file *os.File
		var err error
		if stream.descriptor == unix.Stdin {
			file, err = os.Open(path)
		} else {
			file, err = OpenOutputFile(path, spec.IsAppendMode)
		}
		if err == nil {
			err = unix.Dup2(int(file.Fd()), stream.descriptor)
		}
		if err != nil {
			return fmt.Errorf("cannot use the file of %s on node %s: %w", stream.option, identity.Node, err)
		}
	}
	return nil
}

// writeScript copies the batch script to the private directory, and returns the command that interprets it. The
// interpreter is named explicitly, because that directory may be on a file system that forbids execution.
func writeScript(l *launch.Launcher) (command []string, err error) {
	script := l.Spec.Script
	if script == nil {
		script, err = os.ReadFile(filepath.Join(l.Environment["HEDDLE_UPLOADS"], launch.ScriptName))
		if err != nil {
			return nil, err
		}
	}
	path := filepath.Join(l.PrivateDirectory, launch.ScriptName)
	firstLine, _, _ := bytes.Cut(script, []byte("\n"))
	interpreter := strings.Trim(strings.TrimPrefix(string(firstLine), "#!"), " \t")
	command = []string{interpreter, path}
	if index := strings.IndexAny(interpreter, " \t"); index >= 0 {
		command = []string{interpreter[:index], strings.TrimLeft(interpreter[index:], " \t"), path}
	}
	return command, os.WriteFile(path, script, 0o700)
}
