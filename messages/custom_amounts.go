package messages

import (
	"encoding/binary"
	"fmt"
	"unique"
)

// CustomAmounts holds the non-zero custom resources. It is an interned value of one word, so that Resources is
// comparable and has four words, the largest struct that the compiler keeps in registers.
type CustomAmounts struct{ handle unique.Handle[packedAmounts] }

// packedAmounts lists amounts sorted by name, each as a length byte, the name and an eight-byte amount.
type packedAmounts string

// internAmounts returns the CustomAmounts whose packed form is data. The generated decoder calls it.
func internAmounts(data []byte) CustomAmounts {
	if len(data) == 0 {
		return CustomAmounts{}
	}
	return CustomAmounts{unique.Make(packedAmounts(data))}
}

// getPacked returns the packed form of c. The generated encoder calls it.
func (c CustomAmounts) getPacked() packedAmounts {
	if c.IsZero() {
		return ""
	}
	return c.handle.Value()
}

// IsZero reports whether c has no amounts.
func (c CustomAmounts) IsZero() bool { return c == CustomAmounts{} }

// Equal reports whether c and otherAmounts have the same amounts. go-cmp needs it to compare messages.
func (c CustomAmounts) Equal(otherAmounts CustomAmounts) bool { return c == otherAmounts }

// MarshalText lists the amounts. The generated String methods need it, because they cannot read the unexported field.
func (c CustomAmounts) MarshalText() (text []byte, _ error) {
	for name, amount := range c.forEachAmount {
		text = fmt.Appendf(text, "%s:%d ", name, amount)
	}
	return text, nil
}

// splitFirstEntry returns the first entry and the remainder. The name is empty if p is empty or corrupt.
func (p packedAmounts) splitFirstEntry() (ResourceName, int64, packedAmounts) {
	if p == "" || len(p) < 9+int(p[0]) {
		return "", 0, ""
	}
	end := 1 + int(p[0])
	return ResourceName(p[1:end]), int64(binary.BigEndian.Uint64([]byte(p[end : end+8]))), p[end+8:]
}

func appendAmount(data []byte, name ResourceName, value int64) []byte {
	return binary.BigEndian.AppendUint64(append(append(data, byte(len(name))), name...), uint64(value))
}

func (c CustomAmounts) forEachAmount(yield func(ResourceName, int64) bool) {
	for name, amount, remainder := c.getPacked().splitFirstEntry(); name != "" && yield(name, amount); {
		name, amount, remainder = remainder.splitFirstEntry()
	}
}

func (c CustomAmounts) getAmount(name ResourceName) int64 {
	for entryName, amount := range c.forEachAmount {
		if entryName == name {
			return amount
		}
	}
	return 0
}

func (c CustomAmounts) fitsIn(freeAmounts CustomAmounts) bool {
	for name, amount := range c.forEachAmount {
		if amount > max(freeAmounts.getAmount(name), 0) {
			return false
		}
	}
	return true
}

func (c CustomAmounts) combine(otherAmounts CustomAmounts, op func(a, b int64) int64) CustomAmounts {
	const stackBufferBytes = 128
	data := make([]byte, 0, stackBufferBytes)
	for entries, otherEntries := c.getPacked(), otherAmounts.getPacked(); entries != "" || otherEntries != ""; {
		name, a, remainder := entries.splitFirstEntry()
		otherName, b, otherRemainder := otherEntries.splitFirstEntry()
		switch {
		case name == otherName:
			entries, otherEntries = remainder, otherRemainder
		case otherName == "" || name != "" && name < otherName:
			b, entries = 0, remainder
		default:
			name, a, otherEntries = otherName, 0, otherRemainder
		}
		if value := op(a, b); value != 0 && name != "" {
			data = appendAmount(data, name, value)
		}
	}
	return internAmounts(data)
}
