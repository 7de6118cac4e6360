//go:build linux

package keeper

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestOnlyBoundedNumberOfFullPipesIsEnlarged(t *testing.T) {
	pipes := testutil.Must(newOutputPipes(func(messages.ContainerID, bool, []byte) {}))
	defer unix.Close(pipes.epollFD)
	defer unix.Close(int(pipes.devNullFD))
	var openStreams []*stream
	defer func() { pipes.closeStreams(openStreams) }()
	isEnlargedAfterWrite := func(byteCount int) bool {
		streams := testutil.Must(pipes.openStreams(messages.ContainerID{}))
		openStreams = append(openStreams, streams...)
		stdout := streams[0]
		testutil.Must(unix.Write(stdout.writeFD, make([]byte, byteCount)))
		testutil.AssertEqual(t, "the bytes read", pipes.copyChunk(stdout), byteCount)
		return testutil.Must(unix.FcntlInt(uintptr(stdout.readFD), unix.F_GETPIPE_SZ, 0)) >= enlargedPipeSize
	}
	if unix.Getpagesize() > 16<<10 {
		t.Skip("a new pipe already has enlargedPipeSize")
	}
	testutil.AssertEqual(t, "a pipe that was not full is enlarged", isEnlargedAfterWrite(defaultPipeSize-1), false)
	for index := range maxEnlargedPipes + 1 {
		isEnlarged := isEnlargedAfterWrite(defaultPipeSize)
		testutil.AssertEqual(t, "a full pipe is enlarged", isEnlarged, index < maxEnlargedPipes)
	}
	pipes.closeStreams(openStreams)
	openStreams = nil
	testutil.AssertEqual(t, "a pipe is enlarged after the others closed", isEnlargedAfterWrite(defaultPipeSize), true)
}
