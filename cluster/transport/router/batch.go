package router

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// A batch is a sequence of envelopes for one subject. Each envelope is two length-prefixed parts: its addresses and
// tag, then its body, which the receiver can use without copying. A batch is sent as one or more fragments. A
// fragment's header has the sender's sequence number and the first and last flags.
const (
	headerBytes = 9
	lengthBytes = 4
	flagFirst   = 1
	flagLast    = 2

	// fullBatchBytes is the size at which a batch accepts no more envelopes.
	fullBatchBytes = 256 << 10
	// maxFragmentBytes limits the size of a fragment to half of the NATS payload limit of 1 MiB.
	maxFragmentBytes = 512 << 10
	// fragmentOverheadBytes is the fixed memory cost of buffering a fragment.
	fragmentOverheadBytes = 64
)

var (
	errMalformed = errors.New("malformed message batch")
	errGap       = errors.New("gap in the fragment sequence numbers")
	errTooLarge  = errors.New("message batch exceeds the size limit")
)

type batch struct {
	subject string
	// data begins with headerBytes reserved for the fragment header.
	data []byte
}

func (b *batch) addEnvelope(envelope *messages.Envelope) {
	header := messages.Envelope{Recipient: envelope.Recipient, Sender: envelope.Sender, Tag: envelope.Tag}
	size := header.ProtoSize()
	if requiredBytes := 2*lengthBytes + size + len(envelope.Body); requiredBytes > cap(b.data)-len(b.data) {
		b.data = slices.Grow(b.data, max(requiredBytes, len(b.data)))
	}
	b.data = binary.BigEndian.AppendUint32(b.data, uint32(size))
	start := len(b.data)
	b.data = b.data[:start+size]
	_, _ = header.MarshalToSizedBuffer(b.data[start:]) // Marshalling an envelope cannot fail.
	b.data = append(binary.BigEndian.AppendUint32(b.data, uint32(len(envelope.Body))), envelope.Body...)
}

// forEachFragment yields the batch's fragments, incrementing *lastSequence for each. A fragment is valid only during
// its yield, because the next header overwrites its end.
func (b *batch) forEachFragment(lastSequence *uint64, yield func([]byte)) {
	flags := byte(flagFirst)
	for remainingData := b.data; flags&flagLast == 0; flags &^= flagFirst {
		size := min(len(remainingData), headerBytes+maxFragmentBytes)
		if size == len(remainingData) {
			flags |= flagLast
		}
		*lastSequence++
		binary.BigEndian.PutUint64(remainingData, *lastSequence)
		remainingData[headerBytes-1] = flags
		yield(remainingData[:size])
		remainingData = remainingData[size-headerBytes:]
	}
}

// assembler reassembles one subject's fragments into batches.
type assembler struct {
	// maxBatchBytes, unless zero, limits the size of a batch.
	maxBatchBytes int
	// isLossless makes addFragment also return errGap for a sequence gap between two batches.
	isLossless bool

	lastSequence uint64
	// partialFragments buffers the fragments of an incomplete batch, and partialBytes is their memory cost.
	partialFragments [][]byte
	partialBytes     int
}

// addFragment returns the envelopes of the batch that fragment completes, if any.
func (a *assembler) addFragment(fragment []byte) ([]messages.Envelope, error) {
	lastSequence, bufferedFragments := a.lastSequence, a.partialFragments
	a.partialFragments = nil
	if len(fragment) <= headerBytes {
		return nil, fmt.Errorf("%w: fragment has %d bytes, expected more than %d",
			errMalformed, len(fragment), headerBytes)
	}
	a.lastSequence = binary.BigEndian.Uint64(fragment)
	flags, data := fragment[headerBytes-1], fragment[headerBytes:]
	isConsecutive := a.lastSequence == lastSequence+1
	switch {
	case a.isLossless && !isConsecutive:
		return nil, fmt.Errorf("%w: received %d, expected %d", errGap, a.lastSequence, lastSequence+1)
	case flags&flagFirst != 0:
		bufferedFragments, a.partialBytes = nil, 0
	case !isConsecutive || bufferedFragments == nil:
		return nil, fmt.Errorf("%w: the fragment before %d is missing", errGap, a.lastSequence)
	case a.maxBatchBytes != 0 && a.partialBytes+len(data) > a.maxBatchBytes:
		return nil, fmt.Errorf("%w: %d bytes, limit %d", errTooLarge, a.partialBytes+len(data), a.maxBatchBytes)
	}
	if flags&flagLast == 0 {
		a.partialFragments = append(bufferedFragments, data)
		a.partialBytes = a.partialBytes + len(data) + fragmentOverheadBytes
		return nil, nil
	}
	if bufferedFragments != nil {
		data = bytes.Join(append(bufferedFragments, data), nil)
	}
	return decodeBatch(data)
}

// cutEnvelope splits the first envelope off data. header must have at least lengthBytes, which bounds the allocation
// that a batch can cause.
func cutEnvelope(data []byte) (header, body, remainingData []byte, ok bool) {
	var parts [2][]byte
	for i := range parts {
		if len(data) < lengthBytes || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-lengthBytes) {
			return nil, nil, nil, false
		}
		end := lengthBytes + int(binary.BigEndian.Uint32(data))
		parts[i], data = data[lengthBytes:end:end], data[end:]
	}
	return parts[0], parts[1], data, len(parts[0]) >= lengthBytes
}

func decodeBatch(data []byte) ([]messages.Envelope, error) {
	count := 0
	for remainingData := data; len(remainingData) > 0; count++ {
		var ok bool
		_, _, remainingData, ok = cutEnvelope(remainingData)
		if !ok {
			return nil, fmt.Errorf("%w: envelope %d has an invalid length", errMalformed, count)
		}
	}
	envelopes := make([]messages.Envelope, count)
	for i := range envelopes {
		header, body, remainingData, _ := cutEnvelope(data)
		if err := envelopes[i].Unmarshal(header); err != nil {
			return nil, fmt.Errorf("%w: cannot decode the header of envelope %d: %w", errMalformed, i, err)
		}
		envelopes[i].Body, data = body, remainingData
	}
	return envelopes, nil
}
