package messages

import (
	"fmt"
	"io/fs"
	"strconv"
)

// Umask is an optional file mode creation mask. The zero value is unset, and defaults to DefaultUmaskBits.
type Umask uint32

const (
	// DefaultUmaskBits is the mask of a task whose job specifies no umask.
	DefaultUmaskBits fs.FileMode = 0o022
	// umaskIsSet distinguishes an explicit mask of 000 from an unset mask.
	umaskIsSet Umask = 0o1000
)

// NewUmask returns an explicit mask with the permission bits of mask.
func NewUmask(mask fs.FileMode) Umask { return umaskIsSet | Umask(mask.Perm()) }

// Bits returns the permission bits to clear.
func (u Umask) Bits() fs.FileMode {
	if u == 0 {
		return DefaultUmaskBits
	}
	return fs.FileMode(u).Perm()
}

// ParseUmask parses an octal mask, such as "027" or "0027".
func ParseUmask(umaskText string) (Umask, error) {
	bits, err := strconv.ParseUint(umaskText, 8, 9)
	if err != nil {
		return 0, Invalid("%.100q is not a umask; use an octal number from 000 to 777, such as 027", umaskText)
	}
	return NewUmask(fs.FileMode(bits)), nil
}

// String is the inverse of ParseUmask. It is empty for an unset mask.
func (u Umask) String() string {
	if u == 0 {
		return ""
	}
	return fmt.Sprintf("%03o", uint32(u.Bits()))
}
