// Package messages defines the messages that Heddle's actors exchange: the schema, its named types, resource arithmetic
// and addresses. It is internal, except for the types that the testkit exposes.
package messages

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// Message is any type of the schema.
type Message interface {
	MessageTag() Tag
	ProtoSize() int
	MarshalToSizedBuffer([]byte) (int, error)
	Unmarshal([]byte) error
	String() string
}

// Tag identifies a message's type on the wire and in stored data. The schema assigns each tag with `option (tag)`.
type Tag uint32

// constructors indexes the generated message constructors of all schema files by tag.
var constructors = indexByTag(
	advance_reservationConstructors, imageConstructors,
	pmiConstructors, signalConstructors, stepsConstructors, timelimitConstructors, controlConstructors,
	applicationConstructors, baseConstructors, configConstructors, credentialsConstructors, jobConstructors,
	keeperConstructors, membersConstructors, nodeConstructors, restoreConstructors, scheduleConstructors,
	signinConstructors, streamsConstructors, triggerConstructors, notificationConstructors, artifactConstructors, ledgerConstructors,
)

func indexByTag(lists ...[]func() Message) map[Tag]func() Message {
	constructorsByTag := map[Tag]func() Message{}
	for _, newMessage := range slices.Concat(lists...) {
		tag := newMessage().MessageTag()
		if otherConstructor, isUsed := constructorsByTag[tag]; isUsed {
			panic(fmt.Sprintf("%T and %T both have the tag %#08x", newMessage(), otherConstructor(), uint32(tag)))
		}
		constructorsByTag[tag] = newMessage
	}
	return constructorsByTag
}

// Encode returns a message's protobuf encoding.
func Encode(m Message) []byte {
	var buffer Buffer
	return buffer.Encode(m)
}

// Buffer is an arena for encoded messages. When it is full it allocates a new block, without copying.
type Buffer []byte

// MaxBlockBytes bounds the growth of a Buffer's blocks, except for a block that holds a single larger message.
const MaxBlockBytes = 1 << 20

// Encode returns the message's encoding, which aliases the buffer.
func (b *Buffer) Encode(m Message) []byte {
	size := m.ProtoSize()
	if size > cap(*b)-len(*b) {
		*b = slices.Grow(Buffer(nil), max(size, min(2*cap(*b), MaxBlockBytes)))
	}
	start := len(*b)
	*b = (*b)[:start+size]
	if _, err := m.MarshalToSizedBuffer((*b)[start:]); err != nil {
		panic(err) // The schema has no field whose encoding can fail.
	}
	return (*b)[start:]
}

// preallocate sizes the slice for a repeated field in one allocation. The generated code passes the remaining bytes
// of a message, which begin with the field's first entry; an encoder writes the other entries contiguously.
func preallocate[T any](list []T, remainingData []byte) []T {
	if len(list) > 0 {
		return list
	}
	field, _ := binary.Uvarint(remainingData)
	count := 0
	for {
		key, keyBytes := binary.Uvarint(remainingData)
		if keyBytes <= 0 || key != field {
			break
		}
		size, sizeBytes := binary.Uvarint(remainingData[keyBytes:])
		if sizeBytes <= 0 || size > uint64(len(remainingData)-keyBytes-sizeBytes) {
			break
		}
		remainingData, count = remainingData[keyBytes+sizeBytes+int(size):], count+1
	}
	return slices.Grow(list, count)
}

// Decode is the inverse of Encode.
func Decode(tag Tag, body []byte) (Message, error) {
	newMessage, isKnown := constructors[tag]
	if !isKnown {
		return nil, fmt.Errorf("unknown message type %#08x; it may come from a newer Heddle", uint32(tag))
	}
	return decodeInto(newMessage(), body)
}

func decodeInto(m Message, body []byte) (Message, error) {
	if err := m.Unmarshal(body); err != nil {
		return nil, fmt.Errorf("corrupt %T: %w", m, err)
	}
	return m, nil
}

// Clone returns a deep copy.
func Clone[M Message](m M) M {
	clone, err := Decode(m.MessageTag(), Encode(m))
	if err != nil {
		panic(err)
	}
	return clone.(M)
}

// NewEnvelope encodes a message for sending. Later mutations of m do not affect the envelope.
func NewEnvelope(sender, recipient Address, m Message) Envelope {
	return Envelope{Recipient: recipient, Sender: sender, Tag: m.MessageTag(), Body: Encode(m)}
}

// CopyEnvelopes returns a deep copy of envelopes.
func CopyEnvelopes(envelopes []Envelope) []Envelope {
	envelopes = slices.Clone(envelopes)
	for i := range envelopes {
		envelopes[i].Body = slices.Clone(envelopes[i].Body)
	}
	return envelopes
}

// Decode decodes the contained message.
func (e *Envelope) Decode() (Message, error) { return Decode(e.Tag, e.Body) }

// Op is the operation of a journal record.
type Op uint32

// OpChange, OpCheckpoint and OpDelete modify the table of live keys. The other operations modify the history.
const (
	OpChange     Op = iota // Append to the key's records.
	OpCheckpoint           // Replace the key's records.
	OpDelete               // Remove the key.
	OpArchive              // Store an ended job's AppState, replacing any earlier one.
	OpEvent                // Append an Event.
	OpUsage                // Add a Usage.
)

// NewRecord encodes a message for the journal.
func NewRecord(op Op, key Address, m Message) Record {
	return Record{Op: op, Key: key, Tag: m.MessageTag(), Body: Encode(m)}
}

// Decode decodes the contained message.
func (r *Record) Decode() (Message, error) { return Decode(r.Tag, r.Body) }
