package rpc

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *service) submitApplication(
	ctx context.Context, caller *api.Caller, request *schema.SubmitApplicationRequest,
) (*schema.SubmitApplicationResponse, error) {
	input := request.GetContext()
	id, err := s.parseApplicationID(input.GetApplicationId())
	if err != nil {
		return nil, err
	}
	if input.ReservationId != nil {
		return nil, messages.Invalid("Heddle does not support YARN's reservation ids; submit the application without one")
	}
	submission := launch.Submission{
		ID: id, Name: input.GetName(), Type: input.GetApplicationType(), Queue: input.GetQueue(), Tags: input.Tags,
		Priority: input.GetPriority().GetValue(), Attempts: input.GetMaxAttempts(), IsUnmanaged: input.GetIsUnmanaged(),
		KeepContainers: input.GetKeepContainers(), Label: input.GetNodeLabel(), Size: parseResource(input.Resource),
		UsesRPC: true,
	}
	isTotalRow := func(row *schema.ResourceRequest) bool { return row.GetResourceName() == anyLocation }
	if index := slices.IndexFunc(input.MasterRequests, isTotalRow); index >= 0 {
		row := input.MasterRequests[index]
		if !row.GetRelaxLocality() {
			return nil, messages.Invalid("Heddle does not support strict locality for a master; set relax_locality")
		}
		submission.Size, submission.MasterLabel = parseResource(cmp.Or(row.Capability, input.Resource)), row.GetNodeLabel()
	}
	for _, timeout := range input.Timeouts {
		seconds := min(max(0, timeout.GetSeconds()), int64(messages.MaxDuration/time.Second))
		submission.Lifetime = time.Duration(seconds) * time.Second
	}
	submission.Master, err = parseLaunchContext(input.LaunchContext)
	if err != nil {
		return nil, err
	}
	return &schema.SubmitApplicationResponse{}, s.launcher.Submit(ctx, caller, "", &submission)
}
