package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// workerSpecTable stores the processes of a master's live workers, deduplicated by digest and reference-counted.
type workerSpecTable struct {
	liveSpecs map[messages.SpecDigest]*workerSpec
	byteCount int
	// specsByAsk caches each ask's spec, so that its process is not hashed again for every grant.
	specsByAsk map[messages.AskKey]messages.SharedSpec
}

type workerSpec struct {
	messages.SharedSpec
	containerCount int
}

// acquireSpec increments the reference count of spec, and returns its digest.
func (t *workerSpecTable) acquireSpec(spec messages.SharedSpec) messages.SpecDigest {
	digest := spec.Key.Digest
	if t.liveSpecs[digest] == nil {
		setMapEntry(&t.liveSpecs, digest, &workerSpec{SharedSpec: spec})
		t.byteCount += int(spec.Key.ByteCount)
	}
	t.liveSpecs[digest].containerCount++
	return digest
}

// acquireAskSpec increments the reference count of the process of ask, and returns its digest.
func (t *workerSpecTable) acquireAskSpec(app messages.AppID, ask *messages.WorkerAsk) messages.SpecDigest {
	spec, found := t.specsByAsk[ask.Ask.Key]
	if !found {
		spec = messages.NewSharedSpec(app, &messages.Process{
			Command: ask.Command, Env: ask.Env, Timeout: ask.Timeout, Image: ask.Image,
		})
		setMapEntry(&t.specsByAsk, ask.Ask.Key, spec)
	}
	return t.acquireSpec(spec)
}

// releaseSpec undoes acquireSpec. It ignores the zero digest of a container that is not a worker.
func (t *workerSpecTable) releaseSpec(digest messages.SpecDigest) {
	spec := t.liveSpecs[digest]
	if spec == nil {
		return
	}
	spec.containerCount--
	if spec.containerCount == 0 {
		t.byteCount -= int(spec.Key.ByteCount)
		delete(t.liveSpecs, digest)
	}
}

// getKey returns the SpecKey of digest, or the zero key if digest is zero.
func (t *workerSpecTable) getKey(digest messages.SpecDigest) messages.SpecKey {
	if spec := t.liveSpecs[digest]; spec != nil {
		return spec.Key
	}
	return messages.SpecKey{}
}

// getProcess returns the process of digest, or nil if digest is zero.
func (t *workerSpecTable) getProcess(digest messages.SpecDigest) *messages.Process {
	if spec := t.liveSpecs[digest]; spec != nil {
		return spec.Process
	}
	return nil
}

// omitStoredProcess returns spec without its process if the table has that process.
func (t *workerSpecTable) omitStoredProcess(spec messages.SharedSpec) messages.SharedSpec {
	if t.liveSpecs[spec.Key.Digest] != nil {
		spec.Process = nil
	}
	return spec
}

// loadSpecs fills the table from a checkpoint. A grant with its own copy of the process is changed to refer to the
// table.
func (t *workerSpecTable) loadSpecs(state *messages.AppState) {
	storedSpecs := make(map[messages.SpecDigest]messages.SharedSpec, len(state.WorkerSpecs))
	for _, spec := range state.WorkerSpecs {
		storedSpecs[spec.Key.Digest] = spec
	}
	for i := range state.LiveGrants {
		switch grant := &state.LiveGrants[i]; {
		case grant.ProcessOverride != nil:
			grant.WorkerDigest = t.acquireSpec(messages.NewSharedSpec(state.Summary.ID, grant.ProcessOverride))
			grant.ProcessOverride = nil
		case grant.WorkerDigest != 0:
			t.acquireSpec(storedSpecs[grant.WorkerDigest])
		}
		if digest := state.LiveGrants[i].CommandDigest; digest != 0 {
			t.acquireSpec(storedSpecs[digest])
		}
	}
}

// listSpecs returns the stored specs, for inclusion in a checkpoint.
func (t *workerSpecTable) listSpecs() (specs []messages.SharedSpec) {
	for _, digest := range actors.SortedKeys(t.liveSpecs) {
		specs = append(specs, t.liveSpecs[digest].SharedSpec)
	}
	return specs
}

// checkMasterSize returns an error if asks would raise the size of the stored asks and worker specs above
// MaxMasterBytes.
func (j *job) checkMasterSize(asks []messages.WorkerAsk) error {
	if !slices.ContainsFunc(asks, func(ask messages.WorkerAsk) bool { return !ask.IsWithdrawal() }) {
		return nil
	}
	return j.checkMasterBytes(asks, 0)
}

// checkMasterBytes is checkMasterSize for a request that also adds addedByteCount bytes of worker specs.
func (j *job) checkMasterBytes(asks []messages.WorkerAsk, addedByteCount int) error {
	sizes := map[messages.AskKey]int{}
	for _, list := range [][]messages.WorkerAsk{j.state.Asks, asks} {
		for i := range list {
			sizes[list[i].Ask.Key] = list[i].ProtoSize()
		}
	}
	total := j.workerSpecs.byteCount + addedByteCount
	for _, size := range sizes {
		total += size
	}
	if total > messages.MaxMasterBytes {
		return messages.Fail(messages.CodeLimit, "the master's asks and its live workers' distinct commands and environments "+
			"would have %d bytes (limit %d); withdraw asks, or move shared variables to the job's environment",
			total, messages.MaxMasterBytes)
	}
	return nil
}
