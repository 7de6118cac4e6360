//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// These constants are the column indices of the lookup keys in an /etc/passwd entry.
const (
	nameColumn = 0
	uidColumn  = 2
)

const (
	nameServiceTimeout = 30 * time.Second
	// getentNotFound is the exit status of getent for a key that no source returned.
	getentNotFound = 2
)

// findOwnAccount returns the keeper's account, which may have no passwd entry inside a container.
func findOwnAccount() (*account, error) {
	uid := strconv.Itoa(os.Getuid())
	user, err := findAccount(uidColumn, uid)
	if err != nil {
		return nil, err
	}
	return cmp.Or(user, &account{name: uid, home: "/", shell: "/bin/sh", uid: os.Getuid()}), nil
}

// findAccount returns the account whose column equals key, or nil if there is none. It runs getent for the accounts of
// a directory service, because a statically linked binary cannot use NSS.
func findAccount(column int, key string) (*account, error) {
	passwdText, _ := os.ReadFile("/etc/passwd") // If the file is unreadable, only getent is used.
	if user := scanAccounts(string(passwdText), column, key); user != nil {
		return user, nil
	}
	output, status, err := runNameServiceTool(nameServiceTimeout, "getent", "passwd", key)
	switch {
	case errors.Is(err, fs.ErrNotExist) || status == exitCodeNotFound || status == getentNotFound:
		return nil, nil // A system without a shell or getent has only local accounts.
	case err != nil:
		return nil, err
	case status != 0:
		return nil, fmt.Errorf("getent passwd exited with status %d; check the node's directory service", status)
	}
	// The result has the canonical name, such as bob@corp.example for bob, so it need not equal the key.
	// A numeric key is the exception: getent interprets it as a uid.
	if strings.Trim(key, "0123456789") != "" {
		key, _, _ = strings.Cut(output, ":")
	}
	user := scanAccounts(output, column, key)
	if user != nil {
		user.isFromDirectory = true
	}
	return user, nil
}

func scanAccounts(fileContent string, column int, key string) *account {
	for line := range strings.Lines(fileContent) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 7 || fields[column] != key {
			continue
		}
		uid, uidErr := strconv.ParseUint(fields[2], 10, 32)
		gid, gidErr := strconv.ParseUint(fields[3], 10, 32)
		if uidErr == nil && gidErr == nil {
			home, shell := cmp.Or(fields[5], "/"), cmp.Or(fields[6], "/bin/sh")
			return &account{name: fields[0], uid: int(uid), gid: int(gid), home: home, shell: shell}
		}
	}
	return nil
}

// buildCredential looks up the groups of an account.
func buildCredential(user *account) (*syscall.Credential, error) {
	output, _, err := runNameServiceTool(nameServiceTimeout, "id", "-G", "--", user.name)
	if err != nil {
		return nil, err
	}
	credential := &syscall.Credential{Uid: uint32(user.uid), Gid: uint32(user.gid)}
	for field := range strings.FieldsSeq(output) {
		if gid, err := strconv.ParseUint(field, 10, 32); err == nil {
			credential.Groups = append(credential.Groups, uint32(gid))
		}
	}
	if len(credential.Groups) == 0 {
		return nil, fmt.Errorf("`id -G %s` returned no group ids", user.name)
	}
	return credential, nil
}

// runNameServiceTool returns the standard output and exit status of a command. A shell prints the
// status, because the reaper may collect the process before Wait does.
func runNameServiceTool(timeout time.Duration, command ...string) (output string, status int, err error) {
	const statusSeparator = "\x00"
	cmd := exec.Command("/bin/sh", append([]string{"-c", `"$@"; printf '\000%d' $?`, "sh"}, command...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", 0, err
	}
	startResult := make(chan error)
	go func() { startResult <- cmd.Start() }() // The main thread must never start a process.
	err = <-startResult
	if err != nil {
		return "", 0, err
	}
	// The process group may already have exited.
	timer := time.AfterFunc(timeout, func() { _ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) })
	// A read error is detected below as a missing exit status.
	toolOutput, _ := io.ReadAll(stdout)
	timer.Stop()
	_ = cmd.Wait()
	output, statusText, _ := strings.Cut(string(toolOutput), statusSeparator)
	status, err = strconv.Atoi(statusText)
	if err != nil {
		return "", 0, fmt.Errorf("%s did not finish within %s; check the node's directory service", command[0], timeout)
	}
	return output, status, nil
}
