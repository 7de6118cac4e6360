//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	hostFileVariable = "HEDDLE_GANG_HOSTFILE"
	hostFileName     = "hosts"
)

// hostFile is a gang's host list, which its members on one node share.
type hostFile struct {
	// createMu is held while the file is written, so that the keeper's lock is not held during I/O.
	createMu  sync.Mutex
	directory atomic.Pointer[string]
}

// getDirectory returns the directory of the host file, or "" if the file has not been written.
func (f *hostFile) getDirectory() string {
	if directory := f.directory.Load(); directory != nil {
		return *directory
	}
	return ""
}

// addHostFile sets HEDDLE_GANG_HOSTFILE for a gang member.
func (p *taskPreparation) addHostFile() error {
	hosts := environment(p.process.Env).getVariable(messages.GangHostsVariable)
	if hosts == "" {
		return nil
	}
	directory, err := p.ensureHostFile(hosts)
	if err != nil {
		return err
	}
	p.env = append(p.env, hostFileVariable+"="+filepath.Join(directory, hostFileName)).deduplicateVariables()
	p.removeOversizedVariable(messages.GangHostsVariable)
	p.removeOversizedVariable(messages.GangNodesVariable)
	return nil
}

// removeOversizedVariable removes the variable name if it exceeds the Linux limit, and adds a notice to the task's log.
func (p *taskPreparation) removeOversizedVariable(name string) {
	prefix := name + "="
	if size := len(prefix) + len(p.env.getVariable(name)); size > messages.MaxArgumentBytes {
		p.env = slices.DeleteFunc(p.env, func(entry string) bool { return strings.HasPrefix(entry, prefix) })
		p.notices = append(p.notices, fmt.Sprintf("%s is not set, as it would have %d bytes (Linux limit %d); "+
			"read the file $%s", name, size, messages.MaxArgumentBytes, hostFileVariable))
	}
}

// ensureHostFile returns the directory of the host file. The first call for a gang writes the file.
func (p *taskPreparation) ensureHostFile(hosts string) (string, error) {
	file := p.hostFile
	if file == nil {
		file = &hostFile{}
	}
	file.createMu.Lock()
	defer file.createMu.Unlock()
	if directory := file.getDirectory(); directory != "" {
		// Recording the directory allows a later keeper to remove it.
		p.temporaryDirectories = append(p.temporaryDirectories, directory)
		return directory, nil
	}
	directory, err := p.createTemporaryDirectory()
	if err != nil {
		return "", err
	}
	lines := strings.ReplaceAll(hosts, ",", "\n") + "\n"
	if err := os.WriteFile(filepath.Join(directory, hostFileName), []byte(lines), 0o400); err != nil {
		return "", newNodeError("cannot write the gang's host file: %w", err)
	}
	file.directory.Store(&directory)
	return directory, nil
}
