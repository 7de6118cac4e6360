package ipc

import (
	"bytes"
	"crypto/cipher"
	"crypto/des"
	"crypto/hmac"
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"slices"
)

// A wrapped message is the encrypted payload, padding and MAC, followed by a trailer with type and sequence number.
const (
	macBytes           = 10
	trailerBytes       = 6
	wrappedMessageType = 1
	// desKeyBytes is the size of a DES key without its parity bits.
	desKeyBytes = 7
)

// direction is a part of the constants from which RFC 2831 derives the keys.
type direction string

const (
	clientToServer direction = "client-to-server"
	serverToClient direction = "server-to-client"
)

// errIntegrity does not distinguish invalid padding from an invalid MAC, so that it is not a padding oracle.
var errIntegrity = fmt.Errorf("%w: an encrypted message failed its integrity check", errMalformed)

// messageCipher wraps or unwraps the messages of one direction, in order. CBC chaining continues across messages.
type messageCipher struct {
	mode           cipher.BlockMode
	macKey         []byte
	sequenceNumber uint32
}

// newCipher derives the keys of a direction. newMode is cipher.NewCBCEncrypter or cipher.NewCBCDecrypter.
func (s digestSession) newCipher(
	cipherDirection direction, newMode func(cipher.Block, []byte) cipher.BlockMode,
) *messageCipher {
	macKey := md5.Sum(fmt.Appendf(nil, "%sDigest session key to %s signing key magic constant", s.secret, cipherDirection))
	cipherKey := md5.Sum(fmt.Appendf(nil, "%sDigest H(A1) to %s sealing key magic constant", s.secret, cipherDirection))
	firstKey, secondKey := expandDESKey(cipherKey[:desKeyBytes]), expandDESKey(cipherKey[desKeyBytes:2*desKeyBytes])
	block, err := des.NewTripleDESCipher(slices.Concat(firstKey, secondKey, firstKey))
	if err != nil {
		panic(err) // The key has the required size.
	}
	return &messageCipher{mode: newMode(block, cipherKey[md5.Size-des.BlockSize:]), macKey: macKey[:]}
}

// expandDESKey distributes 56 bits over the upper 7 bits of 8 bytes. DES ignores the parity bits.
func expandDESKey(packedKey []byte) []byte {
	keyBits := binary.BigEndian.Uint64(append([]byte{0}, packedKey...))
	key := make([]byte, des.BlockSize)
	for i := range key {
		key[i] = byte(keyBits>>(7*(7-i))) << 1
	}
	return key
}

func (c *messageCipher) computeMAC(payload []byte) []byte {
	mac := hmac.New(md5.New, c.macKey)
	mac.Write(binary.BigEndian.AppendUint32(nil, c.sequenceNumber))
	mac.Write(payload)
	return mac.Sum(nil)[:macBytes]
}

func (c *messageCipher) appendTrailer(output []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(output, wrappedMessageType), c.sequenceNumber)
}

func (c *messageCipher) wrapMessage(payload []byte) []byte {
	paddingBytes := des.BlockSize - (len(payload)+macBytes)%des.BlockSize
	output := slices.Concat(payload, bytes.Repeat([]byte{byte(paddingBytes)}, paddingBytes), c.computeMAC(payload))
	c.mode.CryptBlocks(output, output)
	output = c.appendTrailer(output)
	c.sequenceNumber++
	return output
}

// unwrapMessage decrypts message in place and returns its payload. After an error the cipher is unusable.
func (c *messageCipher) unwrapMessage(message []byte) ([]byte, error) {
	body, hasTrailer := bytes.CutSuffix(message, c.appendTrailer(nil))
	if !hasTrailer || len(body) <= macBytes || len(body)%des.BlockSize != 0 {
		return nil, errIntegrity
	}
	c.mode.CryptBlocks(body, body)
	paddedPayload, mac := body[:len(body)-macBytes], body[len(body)-macBytes:]
	lastByte := paddedPayload[len(paddedPayload)-1]
	// An invalid padding length is clamped, so that the MAC is computed in every case.
	paddingBytes := min(max(1, int(lastByte)), des.BlockSize, len(paddedPayload))
	payload, padding := paddedPayload[:len(paddedPayload)-paddingBytes], paddedPayload[len(paddedPayload)-paddingBytes:]
	hasValidMAC := hmac.Equal(mac, c.computeMAC(payload))
	hasValidPadding := hmac.Equal(padding, bytes.Repeat([]byte{byte(paddingBytes)}, paddingBytes))
	if !hasValidMAC || !hasValidPadding {
		return nil, errIntegrity
	}
	c.sequenceNumber++
	return payload, nil
}
