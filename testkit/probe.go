package testkit

import "github.com/heddle-scheduler/heddle/messages"

// Sent is a message with its sender and recipient.
type Sent[M messages.Message] struct {
	From, To messages.Address
	Message  M
}

// Probe collects the messages of one type that actors and keepers send.
type Probe[M messages.Message] struct {
	// Seen lists the captured messages in send order. A test may modify Seen before calling Release.
	Seen      []Sent[M]
	cluster   *Cluster
	isStopped bool
}

// Watch captures and delivers the messages for which match returns true. A nil match accepts every message.
func Watch[M messages.Message](c *Cluster, match func(Sent[M]) bool) *Probe[M] {
	return newProbe(c, match, true)
}

// Intercept captures and drops the messages for which match returns true. A nil match accepts every message.
func Intercept[M messages.Message](c *Cluster, match func(Sent[M]) bool) *Probe[M] {
	return newProbe(c, match, false)
}

func newProbe[M messages.Message](c *Cluster, match func(Sent[M]) bool, shouldDeliver bool) *Probe[M] {
	p := &Probe[M]{cluster: c}
	var zero M
	tag := zero.MessageTag()
	c.probes = append(c.probes, func(envelope *messages.Envelope) bool {
		if p.isStopped || envelope.Tag != tag {
			return true
		}
		sentMessage := Sent[M]{envelope.Sender, envelope.Recipient, mustDecode[M](envelope.Tag, envelope.Body)}
		if match != nil && !match(sentMessage) {
			return true
		}
		p.Seen = append(p.Seen, sentMessage)
		return shouldDeliver
	})
	return p
}

// mustDecode decodes a message that this build encoded, and panics on an error.
func mustDecode[M messages.Message](tag messages.Tag, body []byte) M {
	m, err := messages.Decode(tag, body)
	if err != nil {
		panic(err)
	}
	return m.(M)
}

// Stop stops capturing. Intercepted messages are not delivered.
func (p *Probe[M]) Stop() { p.isStopped = true }

// Release stops capturing and delivers the messages in Seen: delayed if they were intercepted, and as duplicates if
// they were watched.
func (p *Probe[M]) Release() {
	p.cluster.t.Helper()
	p.Stop()
	for _, sentMessage := range p.Seen {
		p.cluster.simulator.Inject(messages.NewEnvelope(sentMessage.From, sentMessage.To, sentMessage.Message))
	}
	p.cluster.RunUntilIdle()
}

// Inject delivers m to recipient, with sender as its sender.
func (c *Cluster) Inject(sender, recipient messages.Address, m messages.Message) {
	c.t.Helper()
	envelope := messages.NewEnvelope(sender, recipient, m)
	c.auditor.checkPlannerMessage(&envelope)
	c.simulator.Inject(envelope)
	c.RunUntilIdle()
}
