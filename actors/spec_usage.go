package actors

import "github.com/heddle-scheduler/heddle/messages"

// SpecUsage sums the memory of stored job specifications, as estimated by JobSpec.EstimateMemory. A server loads all
// of them at startup, so a limit on the sum ensures that it can restart.
type SpecUsage struct {
	totalBytes  int64
	bytesByUser map[messages.UserName]int64
}

// Add changes the usage of user by byteCount, which may be negative.
func (u *SpecUsage) Add(user messages.UserName, byteCount int64) {
	if u.bytesByUser == nil {
		u.bytesByUser = map[messages.UserName]int64{}
	}
	u.totalBytes += byteCount
	u.bytesByUser[user] += byteCount
	if u.bytesByUser[user] == 0 {
		delete(u.bytesByUser, user)
	}
}

// CheckAddition returns an error if addedUsage would raise the total above limit, or one user's usage above half of
// limit. A limit of zero means no limit. kind names the specifications' owners in the error, such as "live jobs".
func (u *SpecUsage) CheckAddition(addedUsage *SpecUsage, limit int64, kind string) error {
	if limit == 0 {
		return nil
	}
	newLimitError := func(owner string, byteCount, limit int64) error {
		return messages.Fail(messages.CodeLimit, "the commands and environments of %s %s would use %d KiB "+
			"(limit %d KiB, set by the server's memory); submit many tasks as one array, shorten the environment, "+
			"or reduce the number of %s", owner, kind, byteCount>>10, limit>>10, kind)
	}
	for _, user := range SortedKeys(addedUsage.bytesByUser) {
		addedBytes := addedUsage.bytesByUser[user]
		if byteCount := u.bytesByUser[user] + addedBytes; addedBytes > 0 && byteCount > limit/2 {
			return newLimitError(string(user)+"'s", byteCount, limit/2)
		}
	}
	if byteCount := u.totalBytes + addedUsage.totalBytes; addedUsage.totalBytes > 0 && byteCount > limit {
		return newLimitError("all", byteCount, limit)
	}
	return nil
}
