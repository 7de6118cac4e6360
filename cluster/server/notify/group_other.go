//go:build !linux

package notify

import "syscall"

// newProcessGroupAttributes returns attributes that start a command in a new process group, so that one signal kills it
// and its children.
func newProcessGroupAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
