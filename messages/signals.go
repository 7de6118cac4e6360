package messages

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// SignalName is the name of a signal without the prefix SIG, such as USR2. Numbers differ between architectures.
type SignalName string

// signalNames is indexed by the signal's number on Linux for x86 and ARM.
var signalNames = []SignalName{
	1: "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
	"TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF",
	"WINCH", "IO", "PWR", "SYS",
}

// ParseSignalName parses USR2, SIGUSR2 or 12, in any case.
func ParseSignalName(signalText string) (SignalName, error) {
	if number, err := strconv.Atoi(signalText); err == nil && number > 0 && number < len(signalNames) {
		return signalNames[number], nil
	}
	name := SignalName(strings.TrimPrefix(strings.ToUpper(signalText), "SIG"))
	if !slices.Contains(signalNames[1:], name) {
		return "", Invalid("%.100q is not a signal; use a name such as USR1 or TERM, or a number from 1 to %d",
			signalText, len(signalNames)-1)
	}
	return name, nil
}

// SignalTarget selects the processes of a task that receive a signal.
type SignalTarget string

// The values of SignalTarget.
const (
	SignalAll   SignalTarget = "all"
	SignalMain  SignalTarget = "main"
	SignalSteps SignalTarget = "steps"
)

// ParseSignalTarget parses a SignalTarget. The empty string means SignalAll.
func ParseSignalTarget(targetText string) (SignalTarget, error) {
	target := cmp.Or(SignalTarget(targetText), SignalAll)
	if target != SignalAll && target != SignalMain && target != SignalSteps {
		return "", Invalid("%.100q is not a signal target; use all, main or steps", targetText)
	}
	return target, nil
}

// SignalRequestID is a client's random identifier of one SignalRequest.
type SignalRequestID string

// MaxRetainedSignalRequests is the number of a job's latest signal requests whose retries are recognized.
const MaxRetainedSignalRequests = 256

// AppendSignalRequest appends request to requests, and drops all but the last MaxRetainedSignalRequests.
func AppendSignalRequest[Request any](requests []Request, request Request) []Request {
	return append(requests[max(0, len(requests)+1-MaxRetainedSignalRequests):], request)
}

// ParseTimeLimitSignal parses SIGNAL@DURATION and a target. It returns nil if both are empty.
func ParseTimeLimitSignal(signalText, targetText string) (*TimeLimitSignal, error) {
	if signalText == "" && targetText == "" {
		return nil, nil
	}
	nameText, leadTimeText, hasLeadTime := strings.Cut(signalText, "@")
	if !hasLeadTime {
		return nil, Invalid("--signal is %.100q; expected SIGNAL@DURATION, such as USR2@90s", signalText)
	}
	name, nameErr := ParseSignalName(nameText)
	leadTime, leadTimeErr := ParseDuration(leadTimeText)
	target, targetErr := ParseSignalTarget(targetText)
	signal := &TimeLimitSignal{Signal: name, Target: target, LeadTime: leadTime}
	return signal, cmp.Or(nameErr, leadTimeErr, targetErr, signal.Check())
}

// Check validates s, which may be nil.
func (s *TimeLimitSignal) Check() error {
	if s != nil && (s.LeadTime < 0 || s.LeadTime > MaxDuration) {
		return Invalid("the duration of --signal is %s; it must be between 0s and 100 years",
			FormatDuration(s.LeadTime))
	}
	return nil
}

// FormatFlags is the inverse of ParseTimeLimitSignal.
func (s *TimeLimitSignal) FormatFlags() (flagsText, targetText string) {
	if s == nil {
		return "", ""
	}
	return string(s.Signal) + "@" + FormatDuration(s.LeadTime), string(s.Target)
}

// GetSendTime returns the run time at which the signal is due under timeLimit. A signal that would be due at the start,
// before the process can install a handler, is due at half of timeLimit instead.
func (s *TimeLimitSignal) GetSendTime(timeLimit Duration) Duration {
	if s.LeadTime >= timeLimit {
		return timeLimit / 2
	}
	return timeLimit - s.LeadTime
}

// GetContainerID implements ContainerRequest.
func (m *SignalContainer) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *SignalContainer) NewEmptyResponse() Message { return &Done{} }
