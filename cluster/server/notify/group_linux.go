package notify

import "syscall"

// newProcessGroupAttributes returns attributes that start a command in a new process group, so that one signal kills it
// and its children. The command is also killed if the server exits, because its timeout would not be enforced.
func newProcessGroupAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
