package launch

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	yarnconfig "github.com/heddle-scheduler/heddle/cluster/compat/yarn/config"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// YARN's defaults.
const (
	defaultAttempts = 2
	// masterTimeout is yarn.am.liveness-monitor.expiry-interval-ms.
	masterTimeout = 10 * time.Minute
)

// Submission is YARN's description of an application.
type Submission struct {
	// ID was reserved for the submitter.
	ID                          messages.AppID
	Name, Type, Queue           string
	Tags                        []string
	Priority, Attempts          int32
	IsUnmanaged, KeepContainers bool
	// Label is the node label of the application's containers, and MasterLabel replaces it for the master.
	Label, MasterLabel string
	Size               client.Resources
	// Lifetime is the time limit. Zero means the queue's default.
	Lifetime time.Duration
	// UsesRPC is true if the master is expected to use the application master protocol.
	UsesRPC bool
	Master  Context
}

// AddNamedResource adds to size an amount of the resource that YARN calls name. It ignores memory and cores, for which
// YARN has separate fields.
func AddNamedResource(size *client.Resources, name string, amount int64) {
	switch resource := yarnconfig.ResourceName(name); resource {
	case messages.CPU, messages.Mem:
	case messages.GPU:
		size.GPU = amount
	default:
		if size.Custom == nil {
			size.Custom = map[string]int64{}
		}
		size.Custom[string(resource)] = amount
	}
}

// Submit creates the job of submission for caller or, if caller is an admin, for ownerName. It is idempotent.
func (s *Service) Submit(ctx context.Context, caller *api.Caller, ownerName string, submission *Submission) error {
	job, err := submission.buildJob(s.ID, s.CA)
	if err != nil {
		return err
	}
	request := &messages.Submit{RequestingUser: caller.User, ID: submission.ID}
	request.Spec, err = spec.BuildJobSpec(job)
	if err != nil {
		return err
	}
	request.Caller, err = s.AssignOwner(caller, ownerName, &request.Spec)
	if err != nil {
		return err
	}
	if err := s.addUploads(ctx, request, submission.Master.Resources); err != nil {
		return err
	}
	_, err = api.Ask[*messages.Submitted](ctx, s.Server, messages.Queues, request)
	return err
}

func (s *Service) addUploads(ctx context.Context, request *messages.Submit, resources []Resource) (err error) {
	process := &request.Spec.Process
	process.Uploads, err = s.resolveResources(ctx, resourceScope{owner: request.Caller.User}, resources)
	if err != nil {
		return err
	}
	return process.Check()
}

func (b *Submission) buildJob(cluster model.ClusterID, caPEM string) (client.Job, error) {
	job := client.Job{
		Name: b.Name, Queue: b.Queue, Priority: b.Priority, Partition: strings.TrimSpace(cmp.Or(b.MasterLabel, b.Label)),
		Master: true, Unmanaged: b.IsUnmanaged, Attempts: cmp.Or(max(0, b.Attempts), defaultAttempts),
		KeepContainers: b.KeepContainers, Resources: b.Size, Timeout: client.Duration(b.Lifetime), Tags: b.buildTags(),
	}
	if job.Queue == messages.DefaultQueue.Name() {
		job.Queue = "" // YARN clients send "default" when no queue is specified.
	}
	if b.UsesRPC {
		// On SIGTERM, Spark's master in its last attempt ends the job and deletes its staging directory. That must not
		// happen on a preemption or a drain, which consume no attempt.
		job.Grace, job.MasterTimeout = new(client.Duration), client.Duration(masterTimeout)
	}
	switch {
	case job.Unmanaged:
		return job, nil
	case strings.TrimSpace(b.Master.Command) == "":
		return job, messages.Invalid("the application has no command; set am-container-spec.commands.command")
	}
	var err error
	if job.Image, job.Mounts, err = b.Master.parseImage(); err != nil {
		return job, err
	}
	setupScript, err := buildMasterSetup(b.Master.Credentials, b.ID, caPEM)
	job.Command, job.Env = b.Master.buildCommand(cluster.FormatApplicationNumbers(b.ID), proxyBaseScript+setupScript)
	return job, err
}

// proxyBaseScript indicates to a master that its web UI is not behind a proxy. Without the variable, Spark appends
// "null" to the server's URL, and its UI responds with status 500 instead of a redirect.
const proxyBaseScript = "export APPLICATION_WEB_PROXY_BASE=${APPLICATION_WEB_PROXY_BASE-}\n"

func (b *Submission) buildTags() map[string]string {
	tags := map[string]string{model.TypeTag: cmp.Or(b.Type, "YARN")}
	for i, tag := range b.Tags {
		if tag != "" {
			tags[fmt.Sprintf("%s%02d", model.TagPrefix, i)] = strings.ToLower(tag)
		}
	}
	if b.UsesRPC {
		tags[model.RPCTag] = "true"
	}
	if b.UsesRPC && b.MasterLabel != "" {
		tags[model.LabelTag] = cmp.Or(strings.TrimSpace(b.Label), string(messages.DefaultPartitionName))
	}
	return tags
}
