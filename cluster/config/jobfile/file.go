package jobfile

import (
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/messages"
)

func setCommands(job *client.Job, path string) error {
	content, err := textfile.ReadFile(path, messages.MaxRequestBytes)
	if err != nil {
		return err
	}
	job.Commands = nil
	for line := range strings.SplitSeq(content, "\n") {
		if trimmedLine := strings.TrimSpace(line); trimmedLine != "" && trimmedLine[0] != '#' {
			job.Commands = append(job.Commands, line)
		}
		if len(job.Commands) > messages.MaxTasks {
			return messages.Invalid("%s exceeds the limit of %d commands; split the file", path, messages.MaxTasks)
		}
	}
	if len(job.Commands) == 0 {
		return messages.Invalid("%s has no commands; expected one command per line", path)
	}
	return nil
}
