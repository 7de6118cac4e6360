package sim

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// The maximum sizes of an envelopeArena's blocks.
const (
	maxEnvelopesPerBlock = 1024
	maxBodyBlockBytes    = 128 << 10
)

// envelopeArena allocates envelopes and their bodies in blocks, instead of twice for each message. It reuses memory
// only after reset, so a hook may retain an envelope.
type envelopeArena struct {
	// envelopes and bodies are the used parts of the current blocks.
	envelopes     []messages.Envelope
	bodies        []byte
	scratchBuffer messages.Buffer
}

func (a *envelopeArena) copyEnvelope(source *messages.Envelope) *messages.Envelope {
	if len(a.envelopes) == cap(a.envelopes) {
		a.envelopes = make([]messages.Envelope, 0, min(2*cap(a.envelopes)+1, maxEnvelopesPerBlock))
	}
	a.envelopes = append(a.envelopes, *source)
	envelope := &a.envelopes[len(a.envelopes)-1]
	if len(source.Body) > cap(a.bodies)-len(a.bodies) {
		a.bodies = make([]byte, 0, max(len(source.Body), min(2*cap(a.bodies), maxBodyBlockBytes)))
	}
	start := len(a.bodies)
	a.bodies = append(a.bodies, source.Body...)
	envelope.Body = slices.Clip(a.bodies[start:])
	return envelope
}

// reset invalidates the envelopes of the current blocks.
func (a *envelopeArena) reset() { a.envelopes, a.bodies = a.envelopes[:0], a.bodies[:0] }

func (a *envelopeArena) encodeEnvelope(sender, recipient messages.Address, m messages.Message) *messages.Envelope {
	a.scratchBuffer = a.scratchBuffer[:0]
	body := a.scratchBuffer.Encode(m)
	return a.copyEnvelope(&messages.Envelope{Recipient: recipient, Sender: sender, Tag: m.MessageTag(), Body: body})
}
