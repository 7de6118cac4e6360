//go:build linux

package keeper

import (
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	maxProbeAccounts = 3
	// maxOutage is how long all probe accounts may be missing before they count as deleted.
	maxOutage = time.Hour
)

var errDirectoryOutage = errors.New(
	"getent fails for every previously resolved account; check the node's directory service (SSSD, winbind, LDAP)")

// outageDetector distinguishes a missing account from an outage of the directory service, for which getent has the same
// exit status. The detector looks up probe accounts, which the service returned earlier.
type outageDetector struct {
	mu sync.Mutex
	// probeNames are the directory accounts that were found most recently, newest first.
	probeNames []string
	// outageStart is zero while no outage is suspected.
	outageStart time.Time
}

// findAccount returns the named account, nil if the account does not exist, or an error during an outage.
func (d *outageDetector) findAccount(name string, now time.Time) (*account, error) {
	user, err := d.findAndRecordAccount(name)
	if user != nil || err != nil {
		return user, err
	}
	d.mu.Lock()
	probeNames := slices.Clone(d.probeNames)
	d.mu.Unlock()
	for _, probeName := range probeNames {
		probe, err := d.findAndRecordAccount(probeName)
		if err != nil {
			return nil, err
		}
		if probe != nil {
			return findAccount(nameColumn, name) // An outage may have ended since the first lookup.
		}
	}
	return nil, d.recordFailedProbes(now)
}

func (d *outageDetector) findAndRecordAccount(name string) (*account, error) {
	user, err := findAccount(nameColumn, name)
	if user == nil || !user.isFromDirectory {
		return user, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	otherNames := slices.DeleteFunc(d.probeNames, func(otherName string) bool { return otherName == name })
	d.probeNames = append([]string{name}, otherNames[:min(len(otherNames), maxProbeAccounts-1)]...)
	d.outageStart = time.Time{}
	return user, nil
}

// recordFailedProbes returns errDirectoryOutage unless there are no probe accounts, or maxOutage has passed.
func (d *outageDetector) recordFailedProbes(now time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outageStart.IsZero() {
		d.outageStart = now
	}
	if len(d.probeNames) == 0 || now.Sub(d.outageStart) > maxOutage {
		d.probeNames = nil
		return nil
	}
	return errDirectoryOutage
}
