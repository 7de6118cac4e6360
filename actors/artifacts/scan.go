package artifacts

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	scanInterval = 10 * time.Minute
	// initialScanTimeout is the time after which a scan is considered lost. It doubles with each consecutive timeout.
	initialScanTimeout = 2 * time.Second
	// maxDeferredRequests bounds the requests that wait for a scan. Their senders retry the excess.
	maxDeferredRequests = 10_000
)

// scanner is the volatile state of the registry's scans.
type scanner struct {
	// nonce identifies the latest scan that has started.
	nonce uint64
	// scanTimeout is zero unless a scan is in progress.
	scanTimeout messages.Duration
	// nextScanTime is the time of the next periodic scan, or of the retry of the scan in progress.
	nextScanTime messages.Time
	// currentRequests wait for the scan in progress, and nextRequests for the following scan.
	currentRequests, nextRequests []actors.Input
	// retention is the configured retention period as of the latest scan.
	retention messages.Duration
	// restartPinExpiry is the uptime until which nothing is removed, because a panic has discarded the pins.
	restartPinExpiry messages.Duration
}

func (s *scanner) handleStart(in actors.Input, m *messages.Started) {
	s.nonce = uint64(m.Incarnation) << 32
	s.retention = messages.DefaultUploadRetention
	if m.CrashCount > 0 {
		s.restartPinExpiry = in.Uptime + requestPinDuration
	}
}

// getUsePrecision returns the maximum error of Artifact.LastUseTime. Recording every use would cost each submission a
// commit.
func (s *scanner) getUsePrecision() messages.Duration { return min(time.Hour, s.retention/10) }

// isRemovable reports whether nothing refers to storedArtifact. It is valid only in the step in which a scan finishes.
func (s *scanner) isRemovable(uptime messages.Duration, storedArtifact *artifact) bool {
	return !storedArtifact.isReferenced() && !s.isAwaitingReference(uptime, storedArtifact)
}

// isAwaitingReference reports whether the latest scan may have missed a reference to storedArtifact.
func (s *scanner) isAwaitingReference(uptime messages.Duration, storedArtifact *artifact) bool {
	return storedArtifact.usedInScan == s.nonce || uptime < max(storedArtifact.requestPinExpiry, s.restartPinExpiry)
}

// scheduleWake sets no timer while the registry is empty and idle.
func (r *Registry) scheduleWake(now messages.Time, out *actors.Effects) {
	if len(r.accounts) == 0 && r.scanTimeout == 0 {
		r.nextScanTime = 0
		return
	}
	if r.nextScanTime == 0 {
		r.nextScanTime = now.Add(scanInterval)
	}
	out.WakeAt(r.nextScanTime)
}

func (r *Registry) handleWake(in actors.Input, out *actors.Effects) {
	if r.nextScanTime != 0 && in.Now >= r.nextScanTime {
		r.startScan(in.Now, out)
	}
}

func (r *Registry) deferUntilScan(in actors.Input, out *actors.Effects) {
	if len(r.currentRequests)+len(r.nextRequests) < maxDeferredRequests {
		r.nextRequests = append(r.nextRequests, in.Clone())
	}
	if r.scanTimeout == 0 {
		r.startScan(in.Now, out)
	}
}

// startScan starts a scan, which replaces any scan in progress.
func (r *Registry) startScan(now messages.Time, out *actors.Effects) {
	r.nonce++
	r.scanTimeout = min(scanInterval, max(initialScanTimeout, 2*r.scanTimeout))
	r.nextScanTime = now.Add(r.scanTimeout)
	r.currentRequests = append(r.currentRequests, r.nextRequests...)
	r.nextRequests = nil
	scan := &messages.ArtifactScan{Nonce: r.nonce}
	for _, storedArtifact := range r.listAllArtifacts() {
		scan.Jobs = append(scan.Jobs, storedArtifact.Jobs...)
	}
	slices.Sort(scan.Jobs)
	scan.Jobs = slices.Compact(scan.Jobs)
	out.Send(messages.Queues, scan)
}

func (r *Registry) finishScan(in actors.Input, scan *messages.ArtifactScan, out *actors.Effects) {
	if r.scanTimeout == 0 || scan.Nonce != r.nonce {
		return
	}
	r.scanTimeout, r.nextScanTime = 0, 0
	r.retention = scan.Settings.WithDefaults().Retention
	r.storeUses(scan)
	for _, user := range actors.SortedKeys(r.accounts) {
		r.updateReferences(in, r.accounts[user], out)
		r.recordChanges(r.accounts[user].buildEntryExpiry(in.Now.Add(-r.retention)), out)
		r.removeExpiredArtifacts(in, r.getAccount(user), out)
	}
	for _, request := range r.currentRequests {
		request.Now, request.Uptime = in.Now, in.Uptime
		r.handleScannedRequest(request, out)
	}
	r.currentRequests = nil
	if len(r.nextRequests) > 0 {
		r.startScan(in.Now, out)
	}
}

// storeUses sets the use of every artifact from scan.
func (r *Registry) storeUses(scan *messages.ArtifactScan) {
	allArtifacts := r.listAllArtifacts()
	for _, storedArtifact := range allArtifacts {
		storedArtifact.references = messages.ArtifactUse{}
		for _, job := range storedArtifact.Jobs {
			if _, isLive := slices.BinarySearch(scan.Jobs, job); isLive {
				storedArtifact.references.Jobs = append(storedArtifact.references.Jobs, job)
			}
		}
	}
	for _, artifactUse := range scan.Uses {
		if storedArtifact := r.getAccount(artifactUse.Owner).artifacts[artifactUse.Digest]; storedArtifact != nil {
			storedArtifact.references.Jobs = append(storedArtifact.references.Jobs, artifactUse.Jobs...)
			storedArtifact.references.Triggers = append(storedArtifact.references.Triggers, artifactUse.Triggers...)
		}
	}
	for _, storedArtifact := range allArtifacts {
		slices.Sort(storedArtifact.references.Jobs)
		storedArtifact.references.Jobs = slices.Compact(storedArtifact.references.Jobs)
	}
}

// updateReferences removes ended jobs from owner's artifacts, and restarts the retention period of those in use.
func (r *Registry) updateReferences(in actors.Input, owner *account, out *actors.Effects) {
	changes := &messages.ArtifactChanges{}
	for _, storedArtifact := range owner.listArtifacts() {
		changedArtifact := storedArtifact.Artifact
		if !r.isAwaitingReference(in.Uptime, storedArtifact) {
			changedArtifact.Jobs = slices.DeleteFunc(slices.Clone(storedArtifact.Jobs), func(job messages.AppID) bool {
				_, isLive := slices.BinarySearch(storedArtifact.references.Jobs, job)
				return !isLive
			})
		}
		if storedArtifact.isReferenced() && in.Now.Sub(storedArtifact.LastUseTime) >= r.getUsePrecision() {
			changedArtifact.LastUseTime = in.Now
		}
		if changedArtifact.LastUseTime != storedArtifact.LastUseTime ||
			len(changedArtifact.Jobs) != len(storedArtifact.Jobs) {
			changes.Artifacts = append(changes.Artifacts, changedArtifact)
		}
	}
	r.recordChanges(changes, out)
}

func (r *Registry) removeExpiredArtifacts(in actors.Input, owner *account, out *actors.Effects) {
	isStaged := map[messages.ArtifactDigest]bool{}
	for _, entry := range owner.entries {
		isStaged[entry.Digest] = true
	}
	expiredArtifacts := slices.DeleteFunc(owner.listArtifacts(), func(storedArtifact *artifact) bool {
		isAbandoned := storedArtifact.IsStagedOnly && !isStaged[storedArtifact.Digest]
		isOld := in.Now.Sub(storedArtifact.LastUseTime) >= r.retention && in.Uptime >= storedArtifact.submitPinExpiry
		return !r.isRemovable(in.Uptime, storedArtifact) || !isAbandoned && !isOld
	})
	r.recordChanges(owner.buildRemoval(expiredArtifacts), out)
}
