package rest

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/messages"
)

type userList struct {
	User []userInfo `json:"user,omitempty"`
}

type userInfo struct {
	Username               messages.UserName `json:"username"`
	ResourcesUsed          resource          `json:"resourcesUsed"`
	NumPendingApplications int32             `json:"numPendingApplications"`
	NumActiveApplications  int32             `json:"numActiveApplications"`
	AMResourceUsed         resource          `json:"AMResourceUsed"`
	UserResourceLimit      resource          `json:"userResourceLimit"`
	UserWeight             float64           `json:"userWeight"`
	IsActive               bool              `json:"isActive"`
}

// listUsers sums each user's usage of the leaf queue at path over all partitions. The user limit comes from the first
// partition that has a job.
func listUsers(t *model.QueueTree, path messages.QueuePath) (list userList) {
	totals := map[messages.UserName]*messages.QueueUserView{}
	for _, p := range t.Partitions {
		for _, view := range p.Views[path].Users {
			total := totals[view.User]
			if total == nil {
				totals[view.User] = &view
				continue
			}
			total.UsedResources, total.MasterUsage = total.UsedResources.Add(view.UsedResources),
				total.MasterUsage.Add(view.MasterUsage)
			total.RunningApps, total.PendingApps = total.RunningApps+view.RunningApps, total.PendingApps+view.PendingApps
			total.HasPendingTasks = total.HasPendingTasks || view.HasPendingTasks
		}
	}
	for _, user := range slices.Sorted(maps.Keys(totals)) {
		total := totals[user]
		list.User = append(list.User, userInfo{
			Username: user, ResourcesUsed: newResource(total.UsedResources), AMResourceUsed: newResource(total.MasterUsage),
			NumPendingApplications: total.PendingApps, NumActiveApplications: total.RunningApps,
			UserResourceLimit: newResource(total.Limit), UserWeight: total.Weight, IsActive: total.HasPendingTasks,
		})
	}
	return list
}
