package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

// maxLineMemory is the maximum number of bytes of a partial line in memory. Excess bytes spill to a temporary file.
const maxLineMemory = 64 << 10

// partialLine buffers an incomplete line of any length until its newline arrives. Blocking the output of other tasks
// instead would deadlock tasks that wait for each other.
type partialLine struct {
	// spillFile, if not nil, is an unlinked file that contains the bytes that precede tail.
	spillFile *os.File
	tail      []byte
}

func (l *partialLine) append(data []byte) error {
	l.tail = append(l.tail, data...)
	if len(l.tail) <= maxLineMemory {
		return nil
	}
	if err := l.spill(); err != nil {
		return fmt.Errorf("cannot buffer a line longer than %d bytes: %w; set TMPDIR to a directory with free space",
			maxLineMemory, err)
	}
	return nil
}

func (l *partialLine) spill() (err error) {
	if l.spillFile == nil {
		l.spillFile, err = os.CreateTemp("", "heddle-line-")
		if err != nil {
			return err
		}
		os.Remove(l.spillFile.Name())
	}
	_, err = l.spillFile.Write(l.tail)
	l.tail = nil
	return err
}

// flushTo writes the buffered bytes and then remainingData, which ends in a newline, to w. It closes the spill file.
func (l *partialLine) flushTo(w io.Writer, remainingData []byte) error {
	if l.spillFile != nil {
		defer l.spillFile.Close()
		if _, err := io.Copy(w, io.NewSectionReader(l.spillFile, 0, 1<<62)); err != nil {
			return err
		}
	}
	_, err := w.Write(append(l.tail, remainingData...))
	return err
}

// labelWriter prefixes each line with the task index.
type labelWriter struct {
	output    io.Writer
	task      int32
	isMidLine bool
}

func (w *labelWriter) Write(data []byte) (int, error) {
	var labelledOutput []byte
	for line := range bytes.Lines(data) {
		if !w.isMidLine {
			labelledOutput = fmt.Appendf(labelledOutput, "[%d] ", w.task)
		}
		labelledOutput = append(labelledOutput, line...)
		w.isMidLine = line[len(line)-1] != '\n'
	}
	_, err := w.output.Write(labelledOutput)
	return len(data), err
}
