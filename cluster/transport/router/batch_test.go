package router

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

// buildFragments encodes a batch with one envelope for each body size in sizes.
func buildFragments(lastSequence *uint64, sizes ...int) (fragments [][]byte, envelopes []messages.Envelope) {
	p := batch{data: make([]byte, headerBytes)}
	for i, size := range sizes {
		body := make([]byte, size)
		for j := range body {
			body[j] = byte(i + j%251)
		}
		envelopes = append(envelopes, messages.Envelope{Recipient: messages.AppID(i + 1).Address(), Body: body})
		p.addEnvelope(&envelopes[i])
	}
	p.forEachFragment(lastSequence, func(fragment []byte) { fragments = append(fragments, slices.Clone(fragment)) })
	return fragments, envelopes
}

func assembleFragments(a *assembler, fragments ...[]byte) (allEnvelopes []messages.Envelope, err error) {
	for _, fragment := range fragments {
		envelopes, fragmentErr := a.addFragment(fragment)
		allEnvelopes, err = append(allEnvelopes, envelopes...), errors.Join(err, fragmentErr)
	}
	return allEnvelopes, err
}

func isSameEnvelope(a, b messages.Envelope) bool {
	return a.Recipient == b.Recipient && bytes.Equal(a.Body, b.Body)
}

func TestBatchRoundTripsAtFragmentBoundaries(t *testing.T) {
	var lastSequence uint64
	a := &assembler{isLossless: true}
	for _, base := range []int{maxFragmentBytes, 2 * maxFragmentBytes} {
		for size := base - 48; size < base; size++ {
			fragments, sentEnvelopes := buildFragments(&lastSequence, 0, size)
			if actual, err := assembleFragments(a, fragments...); err != nil ||
				!slices.EqualFunc(actual, sentEnvelopes, isSameEnvelope) {
				t.Fatalf("a body of %d bytes was decoded as %d envelopes, with error %v", size, len(actual), err)
			}
		}
	}
}

func TestLostFragmentDropsOnlyItsBatch(t *testing.T) {
	for lostIndex := range 3 {
		var lastSequence uint64
		largeBody, _ := buildFragments(&lastSequence, 2*maxFragmentBytes)
		smallFragments, sentEnvelopes := buildFragments(&lastSequence, 10)
		receivedFragments := append(slices.Delete(largeBody, lostIndex, lostIndex+1), smallFragments...)
		actual, _ := assembleFragments(&assembler{}, receivedFragments...)
		if !slices.EqualFunc(actual, sentEnvelopes, isSameEnvelope) {
			t.Errorf("without fragment %d, %d envelopes were decoded, expected 1", lostIndex, len(actual))
		}
		if _, err := assembleFragments(&assembler{isLossless: true}, receivedFragments...); !errors.Is(err, errGap) {
			t.Errorf("the loss of fragment %d returned %v, expected errGap", lostIndex, err)
		}
	}
}

func TestOversizedBatchIsDropped(t *testing.T) {
	fragments, _ := buildFragments(new(uint64), 3*maxFragmentBytes)
	actual, err := assembleFragments(&assembler{maxBatchBytes: 2 * maxFragmentBytes}, fragments...)
	if len(actual) > 0 || !errors.Is(err, errTooLarge) {
		t.Errorf("decoded %d envelopes with error %v, expected errTooLarge", len(actual), err)
	}
}

func FuzzAssembler(f *testing.F) {
	fragments, _ := buildFragments(new(uint64), 3, 0, 40)
	encodedBatch := fragments[0]
	f.Add(encodedBatch, encodedBatch[:20])
	f.Add(append([]byte{0, 0, 0, 0, 0, 0, 0, 1, flagFirst}, encodedBatch[headerBytes:20]...),
		append([]byte{0, 0, 0, 0, 0, 0, 0, 2, flagLast}, encodedBatch[20:]...))
	f.Fuzz(func(t *testing.T, firstFragment, secondFragment []byte) {
		envelopes, _ := assembleFragments(&assembler{maxBatchBytes: 1 << 10}, slices.Clone(firstFragment),
			slices.Clone(secondFragment))
		if len(envelopes)*2*lengthBytes > len(firstFragment)+len(secondFragment) {
			t.Errorf("%d bytes were decoded as %d envelopes", len(firstFragment)+len(secondFragment), len(envelopes))
		}
	})
}

func FuzzPeerEscaping(f *testing.F) {
	for _, name := range []string{"n1", "a.b", "*", ">", "a b\r\nPUB x", "=local", "=2E", "%41", "\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		peer := NewPeer(messages.NodeName(name))
		if peer == Local || strings.ContainsAny(string(peer), ".*> \t\r\n") || string(peer.getNodeName()) != name {
			t.Errorf("%q was escaped as %q, and unescaped as %q", name, peer, peer.getNodeName())
		}
	})
}
