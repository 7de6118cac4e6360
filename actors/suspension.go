package actors

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// SuspensionMessage explains to users why a restored job, trigger or node starts no work.
const SuspensionMessage = "suspended after a restore from a backup, until an admin runs `heddle cluster resume`"

// CheckSuspension reports whether the actor at address starts suspended, and must be called on Started. A suspended
// actor receives Reactivated when the suspension ends, or immediately if it ended earlier in this term.
func (c *Cluster) CheckSuspension(address messages.Address, effects *Effects) bool {
	_, isSuspended := slices.BinarySearchFunc(c.Restore.SuspendedActors, address, messages.Address.Compare)
	if isSuspended {
		effects.Send(messages.Restore, &messages.CheckSuspension{})
	}
	return isSuspended
}
