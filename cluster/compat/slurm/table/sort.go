package table

import (
	"cmp"
	"slices"
	"strings"
)

// SortRows sorts rows by keys, the argument of --sort: format letters with an optional sign, such as "P,-t". It is
// stable.
func SortRows[Row any](rows []Row, keys string, fields []Field[Row]) error {
	for _, key := range slices.Backward(strings.Split(keys, ",")) {
		columns, err := ParsePercentFormat("%"+strings.TrimLeft(key, "+-#"), fields)
		if err != nil {
			return err
		}
		format, sign := columns[0].Field.Format, 1
		if strings.HasPrefix(key, "-") {
			sign = -1
		}
		slices.SortStableFunc(rows, func(a, b Row) int {
			return sign * CompareText(format(a), format(b))
		})
	}
	return nil
}

// CompareText orders two strings, and compares their runs of digits as numbers: node9 precedes node10.
func CompareText(a, b string) int {
	for a != "" && b != "" {
		leftLength := len(a) - len(strings.TrimLeft(a, digits))
		rightLength := len(b) - len(strings.TrimLeft(b, digits))
		if leftLength == 0 || rightLength == 0 {
			leftLength, rightLength = 1, 1
		}
		order := cmp.Or(cmp.Compare(leftLength, rightLength), cmp.Compare(a[:leftLength], b[:rightLength]))
		if order != 0 {
			return order
		}
		a, b = a[leftLength:], b[rightLength:]
	}
	return cmp.Compare(len(a), len(b))
}
