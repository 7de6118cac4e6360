//go:build linux

package keeper

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxEndedHistories is the number of consecutive reboots without server contact after which the server must wait for a
// lease to expire.
const maxEndedHistories = 8

// getInodeIdentity returns directoryID without the boot ID and the device number, which a reboot can change.
func getInodeIdentity(directoryID string) string {
	fields := strings.SplitN(directoryID, " ", 3)
	return fields[len(fields)-1]
}

func appendEndedHistory(
	endedHistories []messages.KeeperHistory, history messages.KeeperHistory,
) []messages.KeeperHistory {
	return append(slices.Clone(endedHistories[max(0, len(endedHistories)+1-maxEndedHistories):]), history)
}

// listEndedHistories returns the histories that are known to have no live process, for a keeper that starts with
// directoryID and history. It returns nil for a copied directory, because the source directory may still have tasks.
func listEndedHistories(
	previousHeader *messages.KeeperHeader, directoryID string, history messages.KeeperHistory,
) []messages.KeeperHistory {
	switch {
	case getInodeIdentity(previousHeader.DirectoryID) != getInodeIdentity(directoryID):
		return nil
	case previousHeader.History == history:
		return previousHeader.EndedHistories
	}
	return appendEndedHistory(previousHeader.EndedHistories, previousHeader.History)
}

// includeHistories makes the keeper's history also represent the records of the node's older keepers. The keeper adopts
// the last of olderHistories that is not in IncludedHistories. The server knows the adopted history after an upgrade,
// including an upgrade that follows a downgrade, but not after an older keeper has lost records.
func (k *keeper) includeHistories(olderHistories []messages.KeeperHistory) error {
	header := &k.records.header
	isIncluded := func(history messages.KeeperHistory) bool { return slices.Contains(header.IncludedHistories, history) }
	newHistories := slices.DeleteFunc(slices.Clone(olderHistories), isIncluded)
	if len(newHistories) == 0 {
		return nil
	}
	previousHeader := *header
	if len(header.IncludedHistories) > 0 {
		header.EndedHistories = appendEndedHistory(header.EndedHistories, header.History)
	}
	header.History, header.IncludedHistories = newHistories[len(newHistories)-1], olderHistories
	err := k.records.rewrite(k.iterateRecords)
	if err != nil {
		*header = previousHeader
	}
	return err
}
