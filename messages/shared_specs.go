package messages

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// The environment variables with the comma-separated host names and node names of a gang's members.
const (
	GangHostsVariable = "HEDDLE_GANG_HOSTS"
	GangNodesVariable = "HEDDLE_GANG_NODES"
)

// SpecDigest is a hash of a SharedSpec and its job's id. It is never zero.
type SpecDigest uint64

// NewSharedSpec returns process with its key. The caller must not change process afterwards.
func NewSharedSpec(app AppID, process *Process) SharedSpec {
	encodedProcess := Encode(process)
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(encodedProcess, uint64(app)))
	digest := SpecDigest(max(1, binary.BigEndian.Uint64(sum[:])))
	return SharedSpec{Key: SpecKey{Digest: digest, ByteCount: int32(len(encodedProcess))}, Process: process}
}

// Compare orders keys by digest.
func (k SpecKey) Compare(otherKey SpecKey) int { return cmp.Compare(k.Digest, otherKey.Digest) }

// SetSharedFields copies from source the potentially large fields, which are sent in a job's SharedSpec.
func (p *Process) SetSharedFields(source *Process) {
	p.Command, p.Env, p.EnvFile = source.Command, source.Env, source.EnvFile
	p.Dir, p.SubmitDir, p.OutputPath = source.Dir, source.SubmitDir, source.OutputPath
	p.Uploads = source.Uploads
	p.ErrorPath, p.PMIGroup = source.ErrorPath, source.PMIGroup
}

// EachSpecKey yields the keys of the specs that the container needs in order to start.
func (c *Container) EachSpecKey(yield func(SpecKey) bool) {
	for _, key := range [...]SpecKey{c.JobSpec, c.WorkerSpec, c.CommandSpec} {
		if key.Digest != 0 && !yield(key) {
			return
		}
	}
}

// SpecTable maps each SpecKey to the process of its shared spec.
type SpecTable map[SpecKey]*Process

// Add inserts the specs that the table lacks.
func (t *SpecTable) Add(specs ...SharedSpec) {
	for _, spec := range specs {
		if *t == nil {
			*t = SpecTable{}
		}
		(*t)[spec.Key] = cmp.Or((*t)[spec.Key], spec.Process)
	}
}

// ResolveProcess returns the process that c runs. sentProcess is the process that was sent with c, and may be nil. If
// the table lacks a spec that c needs, the result has no command.
func (t SpecTable) ResolveProcess(c *Container, sentProcess *Process) *Process {
	switch {
	case c.ProcessOverride != nil:
		return c.ProcessOverride
	case sentProcess == nil || !t.HasSpecs(c):
		return &Process{}
	case c.JobSpec.Digest == 0 && c.WorkerSpec.Digest == 0 && c.ShellCommand == "":
		return sentProcess
	}
	process := *sentProcess
	if sharedProcess := t[c.JobSpec]; sharedProcess != nil {
		process.SetSharedFields(sharedProcess)
		for _, variable := range sharedProcess.ListVariables {
			process.Env = append(slices.Clip(process.Env), variable.FormatAssignment())
		}
	}
	if worker := t[c.WorkerSpec]; worker != nil {
		if worker.IsStandalone {
			process.Env, process.EnvFile, process.Uploads = nil, "", nil
		}
		process.Image = worker.SelectWorkerImage(process.Image)
		process.Command, process.IsScript, process.Env = worker.Command, false, slices.Concat(process.Env, worker.Env)
		process.Uploads = mergeUploads(process.Uploads, worker.Uploads)
		process.Timeout, process.EnforceMem = worker.Timeout, true
		process.AttachOutput, process.AttachStdin = false, false // The client attaches only to the master.
	}
	if command := t[c.CommandSpec]; command != nil {
		process.Command, process.Timeout = command.Command, command.Timeout
	}
	if c.ShellCommand != "" {
		process.Command = []string{"sh", "-c", c.ShellCommand}
	}
	return &process
}

// HasSpecs reports whether the table has every spec that c needs.
func (t SpecTable) HasSpecs(c *Container) bool {
	for key := range c.EachSpecKey {
		if t[key] == nil {
			return false
		}
	}
	return true
}
