package stdin

import (
	"os"

	"golang.org/x/sys/unix"
)

func openPipeStdin(file *os.File) Source { return &peekingStdin{file: file, peekInput: peekPipe} }

// peekPipe copies the data of pipe fd into a private pipe with tee(2), and reads the copy into buffer.
func peekPipe(fd int, buffer []byte) (int, error) {
	var pipeFDs [2]int
	if err := unix.Pipe2(pipeFDs[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer unix.Close(pipeFDs[0])
	defer unix.Close(pipeFDs[1])
	byteCount, err := unix.Tee(fd, pipeFDs[1], len(buffer), unix.SPLICE_F_NONBLOCK)
	if err != nil || byteCount == 0 {
		return 0, err
	}
	return unix.Read(pipeFDs[0], buffer)
}
