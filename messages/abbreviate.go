package messages

import "strings"

// MaxMessageBytes bounds the message of a Result, which is stored for every attempt of every task.
const MaxMessageBytes = 1 << 10

// Abbreviate removes the middle of message if it exceeds MaxMessageBytes, which can happen when it quotes a job's
// input.
func Abbreviate(message string) string {
	if len(message) <= MaxMessageBytes {
		return message
	}
	const ellipsis = " [...] "
	const partLength = (MaxMessageBytes - len(ellipsis)) / 2
	return strings.ToValidUTF8(message[:partLength]+ellipsis+message[len(message)-partLength:], "")
}

// FormatSingleLine returns a program's diagnostic text as one printable line of at most MaxMessageBytes.
func FormatSingleLine(diagnostics string) string {
	return Abbreviate(Printable(strings.Join(strings.Fields(diagnostics), " ")))
}
