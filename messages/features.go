package messages

import "strings"

// Features is a set of capabilities that a version of the server, the agent or the keeper supports. The bits are stored
// and exchanged between versions, so new bits must be appended.
type Features uint64

// The capabilities that were added after the first release, which has none of them.
const (
	// FeatureLease is the node lease.
	FeatureLease Features = 1 << iota
	// FeatureAttachedStreams carries a task's standard streams to and from a client.
	FeatureAttachedStreams
	// FeatureScratch is Process.UseScratchDir.
	FeatureScratch
	// FeatureWaitChildren is Process.WaitForChildren.
	FeatureWaitChildren
	// FeatureUmask is a Process.Umask other than the default.
	FeatureUmask
	// FeatureTaskCommand gives a container its own command without a copy of the job's process.
	FeatureTaskCommand
	// FeatureGangHostFile writes a gang's host list to a file.
	FeatureGangHostFile
	// FeatureUploads is Process.Uploads and Process.IsScript.
	FeatureUploads
	// FeatureDeferredLaunch is Container.CommandSpec and Process.IsStandalone.
	FeatureDeferredLaunch
	// FeatureErrorFile is Process.ErrorPath.
	FeatureErrorFile
	// FeatureSignals is Process.TimeLimitSignal and SignalContainer.
	FeatureSignals
	// FeatureTimeLimitUpdate is Container.TimeLimit.
	FeatureTimeLimitUpdate
	// FeaturePMI is Process.PMIGroup.
	FeaturePMI
	// FeatureSteps is StartStep and Container.IsIdle.
	FeatureSteps
	// FeatureJobToken is Process.NeedsJobToken.
	FeatureJobToken
	// FeatureImages is Process.Image. See also NodeInfo.GetUsableFeatures.
	FeatureImages
	// FeatureChains is Container.Chain.
	FeatureChains

	featureLimit
)

// AllFeatures is the set of features that this build supports.
const AllFeatures = featureLimit - 1

// JobFeatures is the set of features that a job can require of a node.
const JobFeatures = AllFeatures &^ FeatureLease

// featureNames lists the user-facing name of each feature, in bit order.
var featureNames = []string{
	"the node lease", "attached streams (heddle run)", "--scratch", "--wait-children", "--umask",
	"per-task commands", "gang host files", "uploads", "deferred launch",
	"--error", "signals", "time limit updates", "MPI (PMI)",
	"steps and --allocation", "--job-token", "--image", "chained tasks",
}

// Has reports whether the set contains every feature in required.
func (f Features) Has(requiredFeatures Features) bool { return requiredFeatures&^f == 0 }

// String joins the names of the features.
func (f Features) String() string { return strings.Join(f.ListNames(), ", ") }

// ListNames returns the name of each feature in the set.
func (f Features) ListNames() []string {
	var names []string
	for index, name := range featureNames {
		if f.Has(1 << index) {
			names = append(names, name)
		}
	}
	return names
}

// GetMissingFeatures returns the features that this build supports and the node's version does not.
func (n *NodeInfo) GetMissingFeatures() Features {
	if n.Features == JobFeatures {
		return 0 // A simulated node runs no processes, and needs no lease.
	}
	return AllFeatures &^ n.Features
}

// DescribeVersionMismatch names both versions, and the features that the node lacks.
func (n *NodeInfo) DescribeVersionMismatch(serverVersion string) string {
	description := "the agent's version is " + Printable(n.Version) + " and the server's is " + serverVersion
	if missingFeatures := n.GetMissingFeatures(); missingFeatures != 0 {
		description += "; the node lacks " + missingFeatures.String() + ", and gets no job that needs them"
	}
	return description
}

// RequiredFeatures returns the features that a node must support to run the process as specified.
func (p *Process) RequiredFeatures() Features {
	var features Features
	if p.AttachOutput || p.AttachStdin {
		features |= FeatureAttachedStreams
	}
	if p.NeedsJobToken {
		features |= FeatureJobToken
	}
	if p.UseScratchDir {
		features |= FeatureScratch
	}
	if p.WaitForChildren {
		features |= FeatureWaitChildren
	}
	if len(p.Uploads) > 0 {
		features |= FeatureUploads
	}
	if p.Image != nil {
		features |= FeatureImages
	}
	if p.ErrorPath != "" {
		features |= FeatureErrorFile
	}
	if p.TimeLimitSignal != nil {
		features |= FeatureSignals
	}
	if p.Umask.Bits() != DefaultUmaskBits {
		features |= FeatureUmask
	}
	return features
}

// RequiredFeatures returns the features that a node must support to run any task of the job.
func (s *JobSpec) RequiredFeatures() Features {
	features := s.Process.RequiredFeatures()
	if s.IsAllocation {
		features |= FeatureSteps
	}
	if s.IsGang {
		features |= FeatureGangHostFile | FeaturePMI
	}
	return features
}
