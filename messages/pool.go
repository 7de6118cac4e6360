package messages

import "sync"

// poolable is a message that would cause much of a busy server's garbage, because it has a slice with an entry for each
// container, or is large and sent for each job. It is valid for one step, and its per-container slices are reused.
type poolable interface {
	Message
	// reset clears the message, but retains the capacity of its per-container slices.
	reset()
}

var pools = map[Tag]*sync.Pool{
	(*Proposal)(nil).MessageTag():              {New: func() any { return new(Proposal) }},
	(*Granted)(nil).MessageTag():               {New: func() any { return new(Granted) }},
	(*AppReport)(nil).MessageTag():             {New: func() any { return new(AppReport) }},
	(*ExpectedContainers)(nil).MessageTag():    {New: func() any { return new(ExpectedContainers) }},
	(*NodeCommands)(nil).MessageTag():          {New: func() any { return new(NodeCommands) }},
	(*KeeperCommands)(nil).MessageTag():        {New: func() any { return new(KeeperCommands) }},
	(*KeeperStatusUpdate)(nil).MessageTag():    {New: func() any { return new(KeeperStatusUpdate) }},
	(*NodeReport)(nil).MessageTag():            {New: func() any { return new(NodeReport) }},
	(*ContainerStatusUpdate)(nil).MessageTag(): {New: func() any { return new(ContainerStatusUpdate) }},
	(*Submit)(nil).MessageTag():                {New: func() any { return new(Submit) }},
	(*Admit)(nil).MessageTag():                 {New: func() any { return new(Admit) }},
	(*AppState)(nil).MessageTag():              {New: func() any { return new(AppState) }},
}

func (m *Proposal) reset()           { *m = Proposal{Decisions: resetSlice(m.Decisions)} }
func (m *Granted) reset()            { *m = Granted{Grants: resetSlice(m.Grants)} }
func (m *AppReport) reset()          { *m = AppReport{Containers: resetSlice(m.Containers)} }
func (m *ExpectedContainers) reset() { *m = ExpectedContainers{Containers: resetSlice(m.Containers)} }
func (m *NodeCommands) reset() {
	*m = NodeCommands{Launches: resetSlice(m.Launches), Containers: resetSlice(m.Containers)}
}
func (m *KeeperCommands) reset()     { *m = KeeperCommands{Starts: resetSlice(m.Starts)} }
func (m *KeeperStatusUpdate) reset() { *m = KeeperStatusUpdate{Statuses: resetSlice(m.Statuses)} }
func (m *NodeReport) reset()         { *m = NodeReport{Statuses: resetSlice(m.Statuses)} }
func (m *ContainerStatusUpdate) reset() {
	*m = ContainerStatusUpdate{Statuses: resetSlice(m.Statuses)}
}
func (m *Submit) reset()   { *m = Submit{} }
func (m *Admit) reset()    { *m = Admit{} }
func (m *AppState) reset() { *m = AppState{} }

// resetSlice clears the entries, so that they retain no memory and a use after Release fails visibly.
// It drops a large slice that a small message has used, since the burst that needed its capacity has ended.
func resetSlice[T any](list []T) []T {
	const minLargeCapacity, maxCapacityRatio = 4096, 64
	clear(list)
	if cap(list) > max(minLargeCapacity, maxCapacityRatio*len(list)) {
		return nil
	}
	return list[:0]
}

// Acquire returns an empty message from its pool. The caller must call Release.
func Acquire[T any, M interface {
	*T
	poolable
}]() M {
	return pools[M(nil).MessageTag()].Get().(M)
}

// DecodePooledMessage is like Decode, but may return a pooled message. The caller must call Release.
func (e *Envelope) DecodePooledMessage() (Message, error) { return decodePooledMessage(e.Tag, e.Body) }

// DecodePooledMessage is like Decode, but may return a pooled message. The caller must call Release.
func (r *Record) DecodePooledMessage() (Message, error) { return decodePooledMessage(r.Tag, r.Body) }

func decodePooledMessage(tag Tag, body []byte) (Message, error) {
	if pool := pools[tag]; pool != nil {
		return decodeInto(pool.Get().(Message), body)
	}
	return Decode(tag, body)
}

// Release returns a pooled message and its slices to the pool. Values that their entries point to remain valid.
func Release(m Message) {
	if pooledMessage, isPoolable := m.(poolable); isPoolable {
		pooledMessage.reset()
		pools[m.MessageTag()].Put(m)
	}
}

// CloneIfPooled returns the message, or a deep copy if its type is pooled.
func CloneIfPooled[M Message](m M) M {
	if _, isPoolable := Message(m).(poolable); isPoolable {
		return Clone(m)
	}
	return m
}
