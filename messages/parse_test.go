package messages

import (
	"strings"
	"testing"
	"time"
)

const invalidSize = -1

var (
	sizes = map[string]MiB{
		"2G": 2048, "2g": 2048, "2GB": 2048, "2Gi": 2048, "2GiB": 2048, " 2 G ": 2048, "0.5G": 512, "1k": 1, "1T": 1 << 20, "16P": MaxAmount,
		"2048": invalidSize, "": invalidSize, "G": invalidSize, "-1G": invalidSize, "1e3M": invalidSize, "2,5G": invalidSize,
		"17P": invalidSize, "9223372036854775807M": invalidSize,
	}
	durations = map[string]Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "2d": 48 * time.Hour, "1.5D": 36 * time.Hour, "1d1h": 25 * time.Hour, "0s": 0, "Never": Never,
		"90": invalidSize, "": invalidSize, "-1s": invalidSize, "1w": invalidSize, "36526d": invalidSize,
		"9223372036854775807ns": invalidSize,
	}
)

func TestParseSizesAndDurations(t *testing.T) {
	for inputText, expected := range sizes {
		if actual, err := ParseMem(inputText); (err != nil) != (expected == invalidSize) || err == nil &&
			actual != expected {
			t.Errorf("ParseMem(%q) = %d, %v; expected %d", inputText, actual, err, expected)
		}
	}
	for inputText, expected := range durations {
		if actual, err := ParseDuration(inputText); (err != nil) != (expected == invalidSize) || err == nil &&
			actual != expected {
			t.Errorf("ParseDuration(%q) = %v, %v; expected %v", inputText, actual, err, expected)
		}
	}
}

// FuzzQuantities checks that each accepted value is within its bounds, and round-trips through formatting.
func FuzzQuantities(f *testing.F) {
	for inputText := range sizes {
		f.Add(inputText)
	}
	for inputText := range durations {
		f.Add(inputText)
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		for _, name := range []ResourceName{CPU, Mem, GPU} {
			if amount, err := ParseAmount(name, inputText); err == nil {
				if roundTripped, err := ParseAmount(name, FormatAmount(name, amount)); amount < 0 || amount > MaxAmount || err != nil || roundTripped != amount {
					t.Errorf("%s: %d, then %d, %v", name, amount, roundTripped, err)
				}
			}
		}
		if d, err := ParseDuration(inputText); err == nil {
			if roundTripped, err := ParseDuration(FormatDuration(d)); d < 0 || d > MaxDuration && d != Never || err != nil || roundTripped != d {
				t.Errorf("duration: %v, then %v, %v", d, roundTripped, err)
			}
		}
		if strings.ContainsAny(Printable(inputText), "\x1b\r\n\u009b\u202e") {
			t.Errorf("%q is not printable", Printable(inputText))
		}
	})
}
