package messages

import (
	"math"
	"strconv"
	"strings"
)

var (
	getSizePattern = CompileLazily(`^(\d+(?:\.\d*)?|\.\d+) ?([kmgtp])i?b?$`)
	mibPerUnit     = map[string]float64{"k": 1.0 / 1024, "m": 1, "g": 1 << 10, "t": 1 << 20, "p": 1 << 30}
)

// ParseMem parses a size such as 512M or 2GiB, in powers of 1024, and rounds it up to a MiB.
func ParseMem(amountText string) (MiB, error) {
	parts := getSizePattern().FindStringSubmatch(strings.ToLower(strings.TrimSpace(amountText)))
	if parts == nil {
		return 0, Invalid("%q is not a size; expected a number with a unit, such as 512M or 2G", amountText)
	}
	number, _ := strconv.ParseFloat(parts[1], 64) // An overflow returns infinity, which is rejected below.
	amount := math.Ceil(number * mibPerUnit[parts[2]])
	if amount > MaxAmount {
		return 0, Invalid("size %q exceeds the limit of %s", amountText, MiB(MaxAmount))
	}
	return MiB(amount), nil
}

// ConvertCores converts a number of cores, rounding up to a thousandth.
func ConvertCores(cores float64) (Millicores, error) {
	if !(cores >= 0 && cores*float64(Core) <= MaxAmount) {
		return 0, Invalid("%g is not a valid number of cores; expected a value from 0.001 to %d", cores, MaxAmount/Core)
	}
	return Millicores(math.Ceil(cores*float64(Core) - 1e-6)), nil
}

// ParseAmount parses a quantity of the named resource.
func ParseAmount(name ResourceName, amountText string) (int64, error) {
	switch name {
	case Mem:
		amount, err := ParseMem(amountText)
		return int64(amount), err
	case CPU:
		cores, err := strconv.ParseFloat(strings.TrimSpace(amountText), 64)
		if err != nil {
			return 0, Invalid("%q is not a number of cores; expected a value such as 2 or 0.5", amountText)
		}
		amount, err := ConvertCores(cores)
		return int64(amount), err
	}
	amount, err := strconv.ParseInt(strings.TrimSpace(amountText), 10, 64)
	if err != nil || amount < 0 || amount > MaxAmount {
		return 0, Invalid("%q is not a valid amount of %s; use an integer from 0 to %d", amountText, name, MaxAmount)
	}
	return amount, nil
}

// FormatAmount is the inverse of ParseAmount.
func FormatAmount(name ResourceName, amount int64) string {
	switch name {
	case CPU:
		return Millicores(amount).String()
	case Mem:
		return MiB(amount).String()
	}
	return strconv.FormatInt(amount, 10)
}

// Cores returns the amount in cores.
func (m Millicores) Cores() float64 { return float64(m) / float64(Core) }

func (m Millicores) String() string { return strconv.FormatFloat(m.Cores(), 'f', -1, 64) }

func (m MiB) String() string {
	unit := 0
	for ; m != 0 && m%1024 == 0 && unit < 3; unit++ {
		m /= 1024
	}
	return strconv.FormatInt(int64(m), 10) + "MGTP"[unit:unit+1]
}
