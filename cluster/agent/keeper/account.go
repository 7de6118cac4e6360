//go:build linux

package keeper

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

// accountCacheTTL is how long account lookups are cached, which is the maximum delay before a change to an account or
// its groups applies to new tasks.
const accountCacheTTL = 2 * time.Second

// account is a Unix account that tasks run as.
type account struct {
	name, home, shell string
	uid, gid          int
	env               environment
	// credential is nil for the keeper's own account.
	credential *syscall.Credential
	// isFromDirectory is true if a directory service such as LDAP has the account, and /etc/passwd does not.
	isFromDirectory bool
}

// accountCache caches recent lookups, because one lookup may start several processes. The empty name denotes the
// keeper's own account.
type accountCache struct {
	outages outageDetector

	mu        sync.Mutex
	resetTime time.Time
	lookups   map[messages.UserName]func() (*account, error)
}

func (a *accountCache) getByName(name messages.UserName) (*account, error) {
	a.mu.Lock()
	if time.Since(a.resetTime) > accountCacheTTL {
		a.resetTime, a.lookups = time.Now(), map[messages.UserName]func() (*account, error){}
	}
	if a.lookups[name] == nil {
		a.lookups[name] = sync.OnceValues(func() (*account, error) { return a.lookUpAccount(name) })
	}
	lookUp := a.lookups[name]
	a.mu.Unlock()
	return lookUp()
}

func (a *accountCache) getTaskAccount(process *messages.Process, settings *messages.KeeperSettings) (*account, error) {
	if settings.RunsAsSelf || os.Getuid() != 0 {
		return a.getByName("")
	}
	if settings.RunAsUser != "" {
		user, err := a.getByName(settings.RunAsUser)
		if user == nil && err == nil {
			err = newNodeError("the --run-as account %q no longer exists; create it, or change --run-as", settings.RunAsUser)
		}
		return user, err
	}
	if err := messages.CheckName("user", process.User); err != nil {
		return nil, err
	}
	user, err := a.getByName(process.User)
	switch {
	case err != nil:
		return nil, err
	case user == nil:
		return nil, fmt.Errorf("node %s has no account named %q; create it there, or start the agent with --run-as",
			settings.Node, process.User)
	case user.uid == 0 && !process.IsAdmin:
		return nil, fmt.Errorf("the account %q is root on node %s, and only an admin's tasks run as root",
			process.User, settings.Node)
	}
	return user, nil
}

func checkRunAs(settings *messages.KeeperSettings) error {
	if settings.RunAsUser == "" {
		return nil
	}
	if err := messages.CheckName("user", settings.RunAsUser); err != nil {
		return err
	}
	user, err := findAccount(nameColumn, string(settings.RunAsUser))
	switch {
	case err != nil:
		return messages.Fail(messages.CodeUnavailable, "cannot look up the --run-as account %q: %v", settings.RunAsUser, err)
	case user == nil:
		return messages.Invalid("the --run-as account %q does not exist on this machine; create it, or change --run-as",
			settings.RunAsUser)
	case os.Getuid() != 0 && user.uid != os.Getuid():
		return messages.Invalid("only root can run tasks as %q, and the agent has uid %d; start the agent as root, "+
			"or omit --run-as", settings.RunAsUser, os.Getuid())
	}
	return nil
}

// lookUpAccount returns nil if the account does not exist. Every error wraps isolation.ErrNode.
func (a *accountCache) lookUpAccount(name messages.UserName) (user *account, err error) {
	if name == "" {
		user, err = findOwnAccount()
	} else {
		user, err = a.outages.findAccount(string(name), time.Now())
	}
	if user != nil && user.uid != os.Getuid() {
		user.credential, err = buildCredential(user)
	}
	switch {
	case err != nil:
		return nil, newNodeError("cannot look up the account %q: %w", name, err)
	case user != nil:
		user.env = buildLoginEnvironment(user, loginFiles)
	}
	return user, nil
}

// impersonate calls operation with only the account's privileges. The goroutine must be locked to its thread: raw system
// calls change the credentials of that thread only, whereas the standard wrappers change all threads.
func (a *account) impersonate(operation func() error) error {
	if a.credential == nil {
		return operation()
	}
	ownGroups, err := unix.Getgroups()
	if err != nil {
		return newNodeError("cannot read the keeper's supplementary groups: %w", err)
	}
	groups := make([]int, len(a.credential.Groups))
	for i, gid := range a.credential.Groups {
		groups[i] = int(gid)
	}
	ownGID := os.Getgid()
	defer func() {
		if err := cmp.Or(setEffectiveID(unix.SYS_SETRESUID, 0), setEffectiveID(unix.SYS_SETRESGID, ownGID)); err != nil {
			panic(fmt.Sprintf("cannot restore the thread's effective uid and gid: %v", err))
		}
		_ = unix.Setgroups(ownGroups) // This call fails only if the Setgroups call below also failed.
	}()
	err = cmp.Or(unix.Setgroups(groups), setEffectiveID(unix.SYS_SETRESGID, a.gid), setEffectiveID(unix.SYS_SETRESUID, a.uid))
	if err != nil {
		return newNodeError("cannot switch to the account %s: %w", a.name, err)
	}
	return operation()
}

func setEffectiveID(systemCall uintptr, id int) error {
	const unchangedID = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(systemCall, unchangedID, uintptr(id), unchangedID); errno != 0 {
		return errno
	}
	return nil
}
