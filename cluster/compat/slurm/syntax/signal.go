package syntax

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const defaultWarningLeadTime = time.Minute

// SignalName is the name of a signal without its SIG prefix, such as USR1.
type SignalName string

// GetNumber returns the signal's number on this operating system.
func (name SignalName) GetNumber() syscall.Signal { return unix.SignalNum("SIG" + string(name)) }

// ParseSignal parses a signal's number, or its name in either case and with an optional SIG prefix.
func ParseSignal(signalText string) (SignalName, error) {
	fullName := strings.ToUpper(signalText)
	if number, err := strconv.ParseUint(signalText, 10, 8); err == nil {
		fullName = unix.SignalName(syscall.Signal(number))
	}
	name := SignalName(strings.TrimPrefix(fullName, "SIG"))
	if name.GetNumber() == 0 {
		return "", fmt.Errorf("%.100q is not the name or number of a signal", signalText)
	}
	return name, nil
}

// WarningSignal is the argument of --signal.
type WarningSignal struct {
	// Name is empty if no signal is sent.
	Name SignalName
	// LeadTime is the time between the signal and the time limit.
	LeadTime time.Duration
	// IsForBatchShell sends the signal to the batch script instead of the steps.
	IsForBatchShell bool
}

// ParseWarningSignal parses [{R|B}:]SIGNAL[@SECONDS]. R concerns reservations, and has no effect.
func ParseWarningSignal(optionText string) (WarningSignal, error) {
	warning := WarningSignal{LeadTime: defaultWarningLeadTime}
	if flags, remainder, hasFlags := strings.Cut(strings.ToUpper(optionText), ":"); hasFlags {
		if strings.Trim(flags, "RB") != "" {
			return warning, fmt.Errorf("%.100q has an unknown prefix; expected B or R before the colon", optionText)
		}
		warning.IsForBatchShell = strings.Contains(flags, "B")
		optionText = remainder
	}
	signalText, secondsText, hasLeadTime := strings.Cut(optionText, "@")
	if hasLeadTime {
		seconds, err := strconv.ParseUint(secondsText, 10, 16)
		if err != nil {
			return warning, fmt.Errorf("%.100q is not a number of seconds between 0 and 65535", secondsText)
		}
		warning.LeadTime = time.Duration(seconds) * time.Second
	}
	var err error
	warning.Name, err = ParseSignal(signalText)
	return warning, err
}
