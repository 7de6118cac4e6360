// Package launch translates YARN's submissions and launch contexts to Heddle's jobs and workers, for both the REST API
// and the RPC protocols. It is internal.
package launch

import (
	"context"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// Service submits YARN applications to one cluster, and starts their containers.
type Service struct{ model.Cluster }

// Context is YARN's description of a container's process.
type Context struct {
	// Command is shell code.
	Command string
	// IsQuoted is true if Command is escaped for the double quotes in which a NodeManager's launch script encloses it.
	IsQuoted    bool
	Variables   []Variable
	Resources   []Resource
	Credentials token.Credentials
}

// Variable is an environment variable. Its value may refer to other variables.
type Variable struct{ Key, Value string }

// StartWorker starts the process that c describes in the allocated container of task. It is idempotent.
func (s *Service) StartWorker(
	ctx context.Context, job *messages.AppDetail, attempt messages.Attempt, task messages.TaskIndex, c *Context,
) error {
	if strings.TrimSpace(c.Command) == "" {
		return messages.Invalid("the launch context of task %d has no command", task)
	}
	reference, mounts, err := c.parseImage()
	if err != nil {
		return err
	}
	scope := resourceScope{owner: job.Summary.User, master: job.Summary.ID, jobUploads: job.Spec.Process.Uploads}
	uploads, err := s.resolveResources(ctx, scope, c.Resources)
	if err != nil {
		return err
	}
	command, variables := c.buildCommand(s.ID.FormatApplicationNumbers(job.Summary.ID), buildWorkerSetup(c.Credentials))
	env, err := spec.BuildEnv(variables)
	if err != nil {
		return err
	}
	return s.LaunchWorkers(ctx, &job.Summary, &messages.LaunchWorkers{
		Attempt: attempt, Tasks: []messages.TaskIndex{task}, Command: command, Env: env, Uploads: uploads,
		IsStandalone: true, Image: spec.BuildImage(reference, mounts),
	})
}
