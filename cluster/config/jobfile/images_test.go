package jobfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
)

func TestImageAndMountKeys(t *testing.T) {
	directory := t.TempDir()
	digest := "sha256:" + strings.Repeat("0", 64)
	for content, expected := range map[string]string{
		"image: python:3.13":                                      "python:3.13 []",
		"image: docker://localhost:5000/a/b:1@" + digest:          "localhost:5000/a/b:1@" + digest + " []",
		"image: oci:layout:v1":                                    "oci:DIR/layout:v1 []",
		"image: docker-archive:./a.tar":                           "docker-archive:DIR/a.tar []",
		"image: a\nmount: [data, '/x:ro', '/y:/in', '/z:/in:ro']": "a [DIR/data /x:ro /z:/in:ro]",
		"image: Python":                                           "is not an image reference",
		"image: a@sha256:0":                                       "is not an image digest",
		"image: 'oci:'":                                           "has no path",
		"image: a\nmount: /x:relative":                            "is not a mount",
		"image: a\nmount: /x:/":                                   "would replace the image's root directory",
		"command: [a]\nmount: /x":                                 "--mount requires --image",
	} {
		path := filepath.Join(directory, "job.yaml")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		var job client.Job
		err := Read(&job, path)
		if err == nil {
			_, err = spec.BuildJobSpec(job)
		}
		actual := strings.ReplaceAll(fmt.Sprint(job.Image, " ", job.Mounts), directory, "DIR")
		if err == nil && actual != expected || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("the result for %q is %q with the error %v, expected %q", content, actual, err, expected)
		}
	}
}
