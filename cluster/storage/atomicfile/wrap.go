package atomicfile

import "os"

// Wrap is like Create, but uses the caller's open file, which must be on the file system of path.
// The caller can thus preallocate the file before the disk is full.
func Wrap(file *os.File, path string) *Pending { return &Pending{File: file, path: path} }
