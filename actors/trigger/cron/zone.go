package cron

import (
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // For machines without a time zone database.

	"github.com/heddle-scheduler/heddle/messages"
)

// zoneCache maps an IANA zone name to a *time.Location that all schedules share.
var zoneCache sync.Map

// LoadZone returns the time zone with the given IANA name. An empty name means UTC.
func LoadZone(name string) (*time.Location, error) {
	if cachedZone, found := zoneCache.Load(name); found {
		return cachedZone.(*time.Location), nil
	}
	if name == "" || strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	// The name must resolve identically on every server. Portable names are capitalized, unlike localtime and
	// right/UTC.
	isPortable := name != "Local" && name[0] >= 'A' && name[0] <= 'Z' && !strings.Contains(name, "//") &&
		!strings.Contains(name, ".")
	zone, err := time.LoadLocation(name)
	if err != nil || !isPortable {
		return nil, messages.Invalid("%.100q is not a time zone; use a case-sensitive IANA name, such as Europe/Berlin or UTC", name)
	}
	zoneCache.Store(name, zone)
	return zone, nil
}
