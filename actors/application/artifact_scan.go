package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// addArtifactUses adds the references of the live jobs to scan, and removes the jobs that are not live from scan.Jobs.
func (r *appIndex) addArtifactUses(scan *messages.ArtifactScan) {
	scan.Jobs = slices.DeleteFunc(scan.Jobs, func(id messages.AppID) bool { return !isLive(r.entries[id]) })
	type artifactKey struct {
		owner  messages.UserName
		digest messages.ArtifactDigest
	}
	useIndexes := map[artifactKey]int{}
	for _, id := range r.listLiveIDs() {
		entry := r.entries[id]
		for _, digest := range entry.Artifacts {
			key := artifactKey{entry.User, digest}
			if _, exists := useIndexes[key]; !exists {
				useIndexes[key] = len(scan.Uses)
				scan.Uses = append(scan.Uses, messages.ArtifactUse{Owner: entry.User, Digest: digest})
			}
			artifactUse := &scan.Uses[useIndexes[key]]
			artifactUse.Jobs = append(artifactUse.Jobs, id)
		}
	}
}
