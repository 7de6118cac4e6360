package syntax

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// ParseMemory parses a whole number with the optional unit K, M, G or T, in either case and with an optional B. The
// default unit is M. The result is rounded up.
func ParseMemory(amountText string) (messages.MiB, error) {
	countText := strings.TrimRight(amountText, "KMGTBkmgtb")
	kibPerUnit, isKnownUnit := map[string]uint64{
		"K": 1, "KB": 1, "": 1 << 10, "M": 1 << 10, "MB": 1 << 10,
		"G": 1 << 20, "GB": 1 << 20, "T": 1 << 30, "TB": 1 << 30,
	}[strings.ToUpper(amountText[len(countText):])]
	count, err := strconv.ParseUint(countText, 10, 62)
	if err != nil || !isKnownUnit || count > (messages.MaxAmount<<10)/kibPerUnit {
		return 0, fmt.Errorf("%.100q is not a whole number with an optional unit K, M, G or T", amountText)
	}
	return messages.MiB((count*kibPerUnit + 1023) >> 10), nil
}

// FormatMemory formats size in the largest unit that divides it.
func FormatMemory(size messages.MiB) string {
	if size == 0 {
		return "0"
	}
	units := "MGT"
	for len(units) > 1 && size%1024 == 0 {
		size /= 1024
		units = units[1:]
	}
	return strconv.FormatInt(int64(size), 10) + units[:1]
}
