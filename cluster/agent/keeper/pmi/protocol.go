//go:build linux

package pmi

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxLineBytes bounds a request. The longest valid one is a put with a name, a key and a value of the maximum size.
	maxLineBytes      = 2048
	maxStoreNameBytes = 256
)

// request has the KEY=VALUE fields of one line.
type request map[string]string

// parseRequest splits line at spaces. The field "value" is the last, and may contain spaces.
func parseRequest(line string) request {
	fields := request{}
	head, value, hasValue := strings.Cut(strings.TrimSuffix(line, "\n"), " value=")
	if hasValue {
		fields["value"] = value
	}
	for field := range strings.FieldsSeq(head) {
		key, valueText, _ := strings.Cut(field, "=")
		fields[key] = valueText
	}
	return fields
}

// handleRequest returns the response to r, without its line break.
func (s *Session) handleRequest(r request) (response string, err error) {
	switch command := cmp.Or(r["cmd"], r["mcmd"]); command {
	case "init":
		if version := r["pmi_version"]; version != "1" {
			return "", newFailure("requested PMI version %.20q, but Heddle serves version 1; start it with mpirun",
				version)
		}
		s.setInitialized(true)
		return "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0", nil
	case "get_maxes":
		return fmt.Sprintf("cmd=maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d",
			maxStoreNameBytes, messages.MaxPMIKeyBytes, messages.MaxPMIValueBytes), nil
	case "get_appnum":
		return "cmd=appnum rc=0 appnum=0", nil
	case "get_universe_size":
		return fmt.Sprintf("cmd=universe_size rc=0 size=%d", s.Group.RankCount), nil
	case "get_my_kvsname":
		return fmt.Sprintf("cmd=my_kvsname rc=0 kvsname=%s-%s", s.Container.App, s.Group.ID), nil
	case "put":
		return "cmd=put_result rc=0", s.putEntry(messages.PMIEntry{Key: r["key"], Value: r["value"]})
	case "get":
		if value, found := s.lookUpValue(r["key"]); found {
			return "cmd=get_result rc=0 value=" + value, nil
		}
		return "cmd=get_result rc=-1 msg=key_not_found", nil
	case "barrier_in":
		return "cmd=barrier_out rc=0", s.waitAtBarrier()
	case "finalize":
		s.setInitialized(false)
		return "cmd=finalize_ack rc=0", nil
	case "abort":
		return "", newAbortFailure(r["exitcode"])
	default:
		return "", newFailure("sent the PMI request %.50q, which Heddle does not support; start it with mpirun",
			command)
	}
}

func (s *Session) putEntry(entry messages.PMIEntry) error {
	s.pendingBytes += messages.CountPMIBytes(entry)
	switch {
	case entry.Key == "" || len(entry.Key) >= messages.MaxPMIKeyBytes || len(entry.Value) >= messages.MaxPMIValueBytes:
		return newFailure("put a PMI key of %d bytes (expected 1 to %d) with a value of %d bytes (limit %d)",
			len(entry.Key), messages.MaxPMIKeyBytes-1, len(entry.Value), messages.MaxPMIValueBytes-1)
	case s.pendingBytes > messages.MaxPMIBarrierBytes:
		return newFailure("put more than %d bytes without a PMI barrier", messages.MaxPMIBarrierBytes)
	}
	s.pendingEntries = append(s.pendingEntries, entry)
	return nil
}

// newAbortFailure truncates the code as exit(3) does. An abort is never a success.
func newAbortFailure(codeText string) *rankFailure {
	code, _ := strconv.Atoi(codeText) // A missing code counts as 0.
	return &rankFailure{
		exitCode: cmp.Or(int32(uint8(code)), exitCodeFailure),
		reason:   fmt.Sprintf("aborted the MPI job with code %d", code),
	}
}
