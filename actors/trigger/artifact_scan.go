package trigger

import (
	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// completeArtifactScan adds the triggers' references to scan, and returns it to the artifact registry.
func (p *Parent) completeArtifactScan(scan *messages.ArtifactScan, effects *actors.Effects) {
	for _, name := range p.listNames() {
		entry := p.entries[name]
		if entry.encodedView == nil {
			return // The trigger's references are unknown, so the registry must not remove anything.
		}
		for _, digest := range entry.artifacts {
			scan.Uses = append(scan.Uses, messages.ArtifactUse{
				Owner: entry.Owner, Digest: digest, Triggers: []messages.TriggerName{name},
			})
		}
	}
	effects.Send(messages.Artifacts, scan)
}
