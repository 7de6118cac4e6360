//go:build !linux

package stdin

import "os"

// openPipeStdin returns a plainStdin, because peeking at a pipe requires the Linux system call tee(2).
func openPipeStdin(file *os.File) Source { return plainStdin{file} }
