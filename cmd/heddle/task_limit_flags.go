package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/output"
	"github.com/heddle-scheduler/heddle/messages"
)

// addTaskLimitFlags adds the flags that configure the keeper's task isolation and limits.
func (f *nodeFlags) addTaskLimitFlags() {
	l := &f.description.Limits
	f.addBoolFlag("strict-cpu", "limit each task to its --cpu, even while cores are idle", &l.HasStrictCPU)
	f.addBoolFlag("no-cgroups", "monitor tasks by polling, even where cgroups are available", &l.DisableCgroups)
	usage := fmt.Sprintf("the maximum number of processes and threads per task (default %d)", keeper.DefaultMaxProcesses)
	f.addFlag("max-processes", "N", usage, func(flagText string) (err error) {
		const minLimit, maxLimit = 2, 1 << 22 // Starting a task needs two processes; maxLimit is the kernel's PID limit.
		l.MaxProcesses, err = strconv.ParseInt(flagText, 10, 64)
		if err != nil || l.MaxProcesses < minLimit || l.MaxProcesses > maxLimit {
			return fmt.Errorf("invalid value %q; use an integer from %d to %d", flagText, minLimit, maxLimit)
		}
		return nil
	})
	f.addSizeFlag("task-output", "the maximum output retained per task", output.DefaultMaxTaskBytes, &l.TaskOutput)
	f.addSizeFlag("node-output", "the maximum output retained for all tasks of the node", output.DefaultMaxNodeBytes, &l.NodeOutput)
	f.addSizeFlag("upload-cache", "the size limit of the node's upload cache",
		keeper.DefaultUploadCacheBytes, &l.UploadCache)
	f.addCacheDirectoryFlag("upload", &l.UploadCacheDir)
	f.addSizeFlag("image-cache", "the size limit of the node's image cache", keeper.DefaultImageCacheBytes, &l.ImageCache)
	f.addCacheDirectoryFlag("image", &l.ImageCacheDir)
	usage = "the OCI runtime that runs images (default: runc, else crun, from PATH)"
	f.addFlag("oci-runtime", "PATH", usage, func(flagText string) (err error) {
		l.OCIRuntime = flagText
		if strings.Contains(flagText, "/") {
			l.OCIRuntime, err = filepath.Abs(flagText)
		}
		return err
	})
}

func (f *nodeFlags) addCacheDirectoryFlag(contentName string, target *string) {
	usage := "the directory in which to create the " + contentName + " cache; the tasks' accounts need search permission"
	f.addFlag(contentName+"-cache-dir", "DIR", usage, func(flagText string) (err error) {
		if flagText == "" {
			return errors.New("the value is empty; expected the path of a directory")
		}
		*target, err = filepath.Abs(flagText)
		return err
	})
}

func (f *nodeFlags) addBoolFlag(name, usage string, target *bool) {
	f.cmd.Flags().BoolFunc(name, usage, func(flagText string) (err error) {
		f.isAnyFlagSet = true
		*target, err = strconv.ParseBool(flagText)
		if err != nil {
			return fmt.Errorf("invalid value %q; use true or false", flagText)
		}
		return nil
	})
}

func (f *nodeFlags) addSizeFlag(name, usage string, defaultBytes int64, target *int64) {
	f.addFlag(name, "SIZE", fmt.Sprintf("%s (default %s)", usage, messages.MiB(defaultBytes>>20)),
		func(flagText string) error {
			size, err := messages.ParseMem(flagText)
			*target = int64(size) << 20
			if err == nil && size == 0 {
				return fmt.Errorf("size %q is below the minimum of 1M", flagText)
			}
			return err
		})
}
