package model

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// ClusterID replaces the ResourceManager start time that YARN uses in IDs.
type ClusterID uint64

// FormatApplicationID returns YARN's ID of a job.
func (c ClusterID) FormatApplicationID(id messages.AppID) string {
	return "application_" + c.FormatApplicationNumbers(id)
}

// FormatApplicationNumbers returns the numeric part of an application ID, which also appears in its attempt and
// container IDs.
func (c ClusterID) FormatApplicationNumbers(id messages.AppID) string {
	return fmt.Sprintf("%d_%04d", c, uint64(id))
}

// ParseApplicationID is the inverse of FormatApplicationID. The ID of another cluster fails with CodeNotFound.
func (c ClusterID) ParseApplicationID(idText string) (messages.AppID, error) {
	numbers, hasPrefix := strings.CutPrefix(idText, "application_")
	clusterText, numberText, _ := strings.Cut(numbers, "_")
	cluster, clusterErr := strconv.ParseUint(clusterText, 10, 64)
	number, numberErr := strconv.ParseUint(numberText, 10, 63)
	switch {
	case !hasPrefix || clusterErr != nil || numberErr != nil:
		return 0, messages.Invalid("%.100q is not an application id; expected the form %s", idText,
			c.FormatApplicationID(1))
	case ClusterID(cluster) != c || number == 0:
		return 0, messages.Fail(messages.CodeNotFound,
			"app with id: %s not found; this cluster's ids have the form %s",
			idText, c.FormatApplicationID(1))
	}
	return messages.AppID(number), nil
}
