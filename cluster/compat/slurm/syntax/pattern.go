package syntax

import (
	"strconv"
	"strings"
)

const (
	maxPatternPadding = 10
	// numericSpecifiers are the replacement symbols whose values a width pads with zeros.
	numericSpecifiers = "AaJjnst"
)

// ExpandPattern replaces each %[WIDTH]LETTER in a file name pattern with values[LETTER]. It keeps a letter that has no
// value. A backslash anywhere in pattern disables all replacement.
func ExpandPattern(pattern string, values map[byte]string) string {
	if strings.Contains(pattern, `\`) {
		return removeBackslashes(pattern)
	}
	var name strings.Builder
	for {
		literal, specifier, hasSpecifier := strings.Cut(pattern, "%")
		name.WriteString(literal)
		if !hasSpecifier {
			return name.String()
		}
		remainder := strings.TrimLeft(specifier, "0123456789")
		if remainder == "" {
			return name.String() + "%" + specifier
		}
		widthText, letter := specifier[:len(specifier)-len(remainder)], remainder[0]
		pattern = remainder[1:]
		value, hasValue := values[letter]
		switch {
		case letter == '%':
			name.WriteByte('%')
		case !hasValue:
			name.WriteString("%" + widthText + remainder[:1])
		case strings.IndexByte(numericSpecifiers, letter) >= 0:
			width, _ := strconv.Atoi(widthText) // An empty width is zero, and an overflow is the maximum int.
			name.WriteString(padNumber(value, min(width, maxPatternPadding)))
		default:
			name.WriteString(value)
		}
	}
}

// padNumber pads the number at the start of value, which may be followed by a step id.
func padNumber(value string, width int) string {
	digitCount := len(value) - len(strings.TrimLeft(value, "0123456789"))
	if digitCount == 0 {
		return value
	}
	return strings.Repeat("0", max(0, width-digitCount)) + value
}

func removeBackslashes(pattern string) string {
	return strings.NewReplacer(`\\`, `\`, `\`, "").Replace(pattern)
}
