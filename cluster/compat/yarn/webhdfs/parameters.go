package webhdfs

import (
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxPermission includes the sticky bit.
const maxPermission = 0o1777

// parseUnsigned returns the parameter name as an integer in base, or defaultValue if the parameter is absent.
func (r *request) parseUnsigned(name string, base int, defaultValue, maxValue int64) (int64, error) {
	valueText := r.query.Get(name)
	if valueText == "" {
		return defaultValue, nil
	}
	value, err := strconv.ParseInt(valueText, base, 64)
	if err != nil || value < 0 || value > maxValue {
		return 0, messages.Invalid("parameter %s is %.50q; expected a base-%d integer from 0 to %s",
			name, valueText, base, strconv.FormatInt(maxValue, base))
	}
	return value, nil
}

func (r *request) parsePermission(defaultValue int64) (uint32, error) {
	permission, err := r.parseUnsigned("permission", 8, defaultValue, maxPermission)
	return uint32(permission), err
}

func (r *request) isTrue(name string) bool { return strings.EqualFold(r.query.Get(name), "true") }
