package token

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
)

// Hadoop's VInt stores a number up to maxInlineLength in one byte. A larger number of n bytes has the prefix byte
// lengthPrefixBase-n and is big-endian. The other prefixes denote negative or 64-bit numbers, which no length can be.
const (
	maxInlineLength  = 127
	lengthPrefixBase = 0x90
	maxLengthBytes   = 4
)

func appendLength(output []byte, length int) []byte {
	if length <= maxInlineLength {
		return append(output, byte(length))
	}
	byteCount := (bits.Len(uint(length)) + 7) / 8
	output = append(output, byte(lengthPrefixBase-byteCount))
	for i := byteCount - 1; i >= 0; i-- {
		output = append(output, byte(length>>(8*i)))
	}
	return output
}

func appendField[T ~string | ~[]byte](output []byte, field T) []byte {
	return append(appendLength(output, len(field)), field...)
}

func appendToken(output []byte, token Token) []byte {
	output = appendField(output, token.Identifier)
	output = appendField(output, token.Password)
	output = appendField(output, token.Kind)
	return appendField(output, token.Service)
}

// decoder reads Hadoop's Writable encoding. After the first error, which err keeps, every read returns a zero value.
type decoder struct {
	remainingBytes []byte
	err            error
}

func (d *decoder) readBytes(count int) []byte {
	if d.err == nil && count > len(d.remainingBytes) {
		d.err = errors.New("unexpected end of data")
	}
	if d.err != nil {
		return nil
	}
	data := d.remainingBytes[:count]
	d.remainingBytes = d.remainingBytes[count:]
	return data
}

// readLength reads a byte count or an entry count, neither of which can exceed the size of the remaining data.
func (d *decoder) readLength() int {
	prefix := d.readBytes(1)
	if d.err != nil {
		return 0
	}
	length := uint64(prefix[0])
	if length > maxInlineLength {
		byteCount := lengthPrefixBase - int(prefix[0])
		if byteCount < 1 || byteCount > maxLengthBytes {
			d.err = fmt.Errorf("invalid length prefix %#x", prefix[0])
			return 0
		}
		length = 0
		for _, digit := range d.readBytes(byteCount) {
			length = length<<8 | uint64(digit)
		}
	}
	if length > uint64(len(d.remainingBytes)) {
		d.err = fmt.Errorf("length %d exceeds the remaining %d bytes", length, len(d.remainingBytes))
		return 0
	}
	return int(length)
}

func (d *decoder) readField() []byte {
	return bytes.Clone(d.readBytes(d.readLength()))
}

func (d *decoder) readToken() Token {
	var token Token
	token.Identifier = d.readField()
	token.Password = d.readField()
	token.Kind = Kind(d.readField())
	token.Service = string(d.readField())
	return token
}
