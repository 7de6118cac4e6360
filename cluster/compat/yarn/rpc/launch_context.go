package rpc

import (
	"maps"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/messages"
)

// parseLaunchContext converts input, with its maps in order of key. input may be nil.
func parseLaunchContext(input *schema.LaunchContext) (launch.Context, error) {
	result := launch.Context{Command: strings.Join(input.GetCommand(), " "), IsQuoted: true}
	if policy := input.GetRetryContext().GetPolicy(); policy != schema.RetryPolicy_RETRY_NEVER {
		return result, messages.Invalid("Heddle does not support the container retry policy %s; "+
			"request a new container instead", policy)
	}
	for _, name := range slices.Sorted(maps.Keys(input.GetEnvironment())) {
		result.Variables = append(result.Variables, launch.Variable{Key: name, Value: input.Environment[name]})
	}
	for _, name := range slices.Sorted(maps.Keys(input.GetLocalResources())) {
		resource := input.LocalResources[name]
		result.Resources = append(result.Resources, launch.Resource{
			Name: name, Scheme: resource.GetUrl().GetScheme(), Path: resource.GetUrl().GetPath(),
			Type:             launch.ResourceType(resource.GetType().String()),
			ModificationTime: model.ConvertFromMillis(resource.GetModificationTime()),
		})
	}
	var err error
	result.Credentials, err = token.DecodeCredentials(input.GetTokens())
	if err != nil {
		return result, messages.Invalid("cannot read the tokens of the launch context: %v", err)
	}
	return result, nil
}

// parseResource is the inverse of buildResource. It ignores the units of named resources.
func parseResource(resource *schema.Resource) client.Resources {
	size := client.Resources{CPU: float64(resource.GetVirtualCores()), MemMiB: resource.GetMemoryMib()}
	for _, value := range resource.GetValues() {
		if value.GetValue() != 0 {
			launch.AddNamedResource(&size, value.GetName(), value.GetValue())
		}
	}
	return size
}
