package main

import (
	"bytes"
	"unicode/utf8"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// joinRunes returns a callback that forwards entries to emitEntry. It moves an incomplete UTF-8 sequence
// from the end of one entry to the next entry of the same stream.
func joinRunes(emitEntry func(client.LogEntry) error) func(client.LogEntry) error {
	incompleteBytes := map[outputKey][]byte{}
	return func(entry client.LogEntry) error {
		if !entry.End && entry.Dropped == 0 {
			key := outputKey{entry.Task, entry.Attempt, entry.Stderr}
			data := append(incompleteBytes[key], entry.Data...)
			length := len(data) - countIncompleteBytes(data)
			entry.Data, incompleteBytes[key] = data[:length], bytes.Clone(data[length:])
			return emitEntry(entry)
		}
		for _, isStderr := range []bool{false, true} {
			key := outputKey{entry.Task, entry.Attempt, isStderr}
			remainingEntry := client.LogEntry{
				Task: key.task, Attempt: key.attempt, Chunk: client.Chunk{Stderr: isStderr, Data: incompleteBytes[key]},
			}
			delete(incompleteBytes, key)
			if err := emitEntry(remainingEntry); err != nil {
				return err
			}
		}
		return emitEntry(entry)
	}
}

// countIncompleteBytes returns the length of the unfinished UTF-8 sequence at the end of data.
func countIncompleteBytes(data []byte) int {
	for length := min(len(data), utf8.UTFMax-1); length > 0; length-- {
		if !utf8.FullRune(data[len(data)-length:]) {
			return length
		}
	}
	return 0
}
