package slurm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestParseContainerImage(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	for value, expected := range map[string]string{
		"ubuntu:22.04":                       "ubuntu:22.04",
		"registry.example#team/model:1":      "registry.example/team/model:1",
		"docker://ann@localhost:5000#team/x": "localhost:5000/team/x",
		"ann@ubuntu":                         "ubuntu",
		"ubuntu@" + digest:                   "ubuntu@" + digest,
		"oci:/images/a#b":                    "oci:/images/a#b",
		"/images/model.sqsh":                 "error",
		"Ubuntu":                             "error",
	} {
		actual, err := parseContainerImage(value)
		if err != nil {
			actual = "error"
		}
		testutil.AssertEqual(t, "the reference for "+value, actual, expected)
	}
}

func TestParseContainerMounts(t *testing.T) {
	for value, expected := range map[string]string{
		"/data:/in:ro+rprivate,/out": "[/data:/in:ro /out]",
		"/data:in":                   "error",
		"/data:/in:rshared":          "error",
		"/data,":                     "error",
	} {
		mounts, err := parseContainerMounts(value)
		actual := fmt.Sprint(mounts)
		if err != nil {
			actual = "error"
		}
		testutil.AssertEqual(t, "the mounts for "+value, actual, expected)
	}
}

func TestBatchStreamsOutsideTheWorkingDirectoryAreMounted(t *testing.T) {
	for expected, spec := range map[string]launch.Spec{
		"[]":                          {Stdout: "logs/slurm-%j.out", Stdin: "/dev/null"},
		"[/logs /home/ann /input:ro]": {Stdout: "/logs/%u/%j.out", Stderr: "../errors", Stdin: "/input/data"},
		"[/logs]":                     {Stdout: "/logs/out-%j", Stderr: "/logs/err-%j", Stdin: "/logs/in"},
	} {
		job := client.Job{Image: "debian", Dir: "/home/ann/project"}
		mountStreamDirectories(&job, &spec)
		testutil.AssertEqual(t, fmt.Sprintf("the mounts for %+v", spec), fmt.Sprint(job.Mounts), expected)
	}
}
