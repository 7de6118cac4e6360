package config

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

// ResourceName returns Heddle's name for the YARN resource type name.
func ResourceName(name string) messages.ResourceName {
	name = strings.TrimPrefix(strings.TrimSpace(name), "yarn.io/")
	switch strings.ToLower(name) {
	case "memory", "memory-mb", "mb", "mem":
		return messages.Mem
	case "vcores", "vcore", "cpu":
		return messages.CPU
	case "gpu":
		return messages.GPU
	}
	return messages.ResourceName(strings.ReplaceAll(name, "/", "_"))
}

func (im *importer) parseResourceName(origin *entry, resourceName string) messages.ResourceName {
	name := ResourceName(resourceName)
	if err := messages.CheckName("resource", name); err != nil {
		im.recordError(origin, "%v", err)
		return messages.GPU
	}
	return name
}

// unitMultipliers maps each YARN unit suffix to its multiplier. Suffixes without "i" are decimal.
var unitMultipliers = map[string]float64{
	"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15,
	"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40, "Pi": 1 << 50,
}

// parseQuantity parses a number with an optional unit suffix. Memory without a suffix is in MiB.
func (im *importer) parseQuantity(origin *entry, resource messages.ResourceName, valueText string) int64 {
	digits := strings.TrimRight(valueText, "kKMGTPi ")
	unit := strings.TrimSpace(valueText[len(digits):])
	n, err := strconv.ParseFloat(digits, 64)
	if err != nil || !(n >= 0) || unit != "" && unitMultipliers[unit] == 0 {
		im.recordError(origin, "%.80q is not an amount of %s; use a number with an optional unit such as Mi or Gi",
			valueText, resource)
		return 0
	}
	n = math.Floor(n * cmp.Or(unitMultipliers[unit], 1))
	switch {
	case resource == messages.Mem && unit != "":
		n /= unitMultipliers["Mi"]
	case resource == messages.CPU:
		n *= float64(messages.Core)
	}
	// YARN files use Java's maximum integers to mean "no limit".
	return int64(min(n, messages.MaxAmount))
}

func (im *importer) parsePercent(origin *entry, digits string) float64 {
	part := *origin
	part.valueText = digits
	return min(100, im.parseNumberInRange(&part, 0, 0, math.MaxInt32))
}

func newPercentBound(resource messages.ResourceName, percent float64) messages.ResourceBound {
	const digits = 1e9
	return messages.ResourceBound{Resource: resource, IsPercent: true, Percent: math.Round(percent*digits) / digits}
}

func (im *importer) buildAmount(origin *entry, bounds []messages.ResourceBound) messages.Amount {
	slices.SortStableFunc(bounds, func(a, b messages.ResourceBound) int { return cmp.Compare(a.Resource, b.Resource) })
	hasSameResource := func(a, b messages.ResourceBound) bool { return a.Resource == b.Resource }
	if distinctBounds := slices.CompactFunc(slices.Clone(bounds), hasSameResource); len(distinctBounds) < len(bounds) {
		im.recordError(origin, "duplicate resource name in %.80q; specify each resource once", origin.trimText())
	}
	if len(bounds) > messages.MaxResources {
		im.recordError(origin, "%d resource types exceed the limit of %d", len(bounds), messages.MaxResources)
		return messages.Amount{}
	}
	return messages.Amount{Bounds: bounds}
}

var (
	getNamedAmountPattern  = messages.CompileLazily(`^([^=]+)=\s*([^%]*?)\s*(%?)$`)
	getLegacyAmountPattern = messages.CompileLazily(`(?i)(-?[\d.]+)\s*(%?)\s*([a-z]*)`)
)

// parseFairAmount parses "1024 mb, 2 vcores", "50%", "50% memory, 20% cpu" or "memory-mb=1024, vcores=2".
func (im *importer) parseFairAmount(e *entry) messages.Amount {
	if e == nil {
		return messages.Amount{}
	}
	var bounds []messages.ResourceBound
	addBound := func(resource messages.ResourceName, digits, percentSign string) {
		bound := messages.ResourceBound{Resource: resource}
		if percentSign == "" {
			bound.Value = im.parseQuantity(e, resource, digits)
		} else {
			bound = newPercentBound(resource, im.parsePercent(e, digits))
			bound.IsRelativeToCluster = true
		}
		bounds = append(bounds, bound)
	}
	isValid := true
	if strings.Contains(e.valueText, "=") {
		for _, item := range splitList(e.valueText) {
			parts := getNamedAmountPattern().FindStringSubmatch(item)
			isValid = isValid && parts != nil
			if isValid {
				addBound(im.parseResourceName(e, parts[1]), parts[2], parts[3])
			}
		}
	} else {
		for _, parts := range getLegacyAmountPattern().FindAllStringSubmatch(e.valueText, messages.MaxResources) {
			switch resource := ResourceName(parts[3]); {
			case resource == messages.Mem || resource == messages.CPU || resource == "" && parts[2] != "":
				addBound(resource, parts[1], parts[2])
			case strings.HasPrefix(strings.ToLower(parts[3]), "disk"):
				im.dropSetting(e, "Heddle does not schedule disks")
			default:
				isValid = false
			}
		}
	}
	if !isValid || len(bounds) == 0 {
		im.recordError(e, `%.80q is not an amount; use "1024 mb, 2 vcores", "memory-mb=1024, vcores=2" or "50%%"`, e.trimText())
	}
	return im.buildAmount(e, bounds)
}

func isZeroBound(t messages.ResourceBound) bool { return t.Value == 0 && t.Percent == 0 }

// normalizeMin removes the zero bounds from a.
func normalizeMin(a messages.Amount) messages.Amount {
	return messages.Amount{Bounds: slices.DeleteFunc(a.Bounds, isZeroBound)}
}

// normalizeMax removes the bounds of a that impose no limit. In files written for a memory-only scheduler, a memory
// limit with 0 vcores means unlimited CPU.
func (im *importer) normalizeMax(origin *entry, a messages.Amount) messages.Amount {
	hasMemory := slices.ContainsFunc(a.Bounds, func(t messages.ResourceBound) bool {
		return t.Resource == messages.Mem && !isZeroBound(t)
	})
	appliesToAll := len(a.Bounds) > 1 && a.Bounds[0].Resource == ""
	return messages.Amount{Bounds: slices.DeleteFunc(a.Bounds, func(t messages.ResourceBound) bool {
		if hasMemory && t.Resource == messages.CPU && isZeroBound(t) {
			im.dropSetting(origin, "a limit of 0 vcores would block every task, so only the other resources are kept")
			return true
		}
		return !appliesToAll && (t.Percent == 100 || t.Value == messages.MaxAmount)
	})}
}

// raiseMaxToMin raises each bound of maximum that is below minimum, as the Fair Scheduler does.
func (im *importer) raiseMaxToMin(origin *entry, maximum, minimum messages.Amount) messages.Amount {
	bounds := slices.Clone(maximum.Bounds)
	for i, maxBound := range bounds {
		for _, minBound := range minimum.Bounds {
			if config.Exceeds(minBound, maxBound) {
				im.addNote(origin, "the maximum of %s was below this minimum, and is raised to it",
					cmp.Or(minBound.Resource, "all resources"))
				bounds[i] = minBound
			}
		}
	}
	return messages.Amount{Bounds: bounds}
}
