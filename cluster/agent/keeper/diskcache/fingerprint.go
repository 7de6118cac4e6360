//go:build linux

package diskcache

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// fingerprint summarizes the names and metadata of a directory tree. It includes each ctime, which every modification
// updates and no process can set.
type fingerprint struct {
	Hash string `json:"hash"`
	// FileCount includes directories and links.
	FileCount int `json:"file_count"`
	// DiskBytes is an estimate of the space that the tree occupies.
	DiskBytes int64 `json:"disk_bytes"`
}

// treeScanner computes a fingerprint. It follows no symlink, because the tree belongs to another account.
type treeScanner struct {
	fingerprint
	maxFileCount int
	hash         hash.Hash
	record       []byte
}

// computeFingerprint returns the fingerprint of the tree at path, or an error if the tree exceeds maxFileCount.
func computeFingerprint(path string, maxFileCount int) (fingerprint, error) {
	scanner := treeScanner{maxFileCount: maxFileCount, hash: sha256.New()}
	if err := scanner.scanFile(unix.AT_FDCWD, path); err != nil {
		return fingerprint{}, fmt.Errorf("cannot scan %s: %w", path, err)
	}
	scanner.Hash = hex.EncodeToString(scanner.hash.Sum(nil))
	return scanner.fingerprint, nil
}

func (s *treeScanner) scanFile(parentFD int, name string) error {
	s.FileCount++
	if s.FileCount > s.maxFileCount {
		return fmt.Errorf("the directory has more than %d files", s.maxFileCount)
	}
	var status unix.Stat_t
	if err := unix.Fstatat(parentFD, name, &status, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	// Stat_t.Blocks is unsuitable, because delayed allocation changes it after the write.
	const blockBytes = 4096
	s.DiskBytes += max(1, (status.Size+blockBytes-1)/blockBytes) * blockBytes
	s.record = append(s.record[:0], name...)
	for _, value := range [...]int64{0, int64(status.Mode), status.Size, status.Mtim.Nano(), status.Ctim.Nano()} {
		s.record = binary.LittleEndian.AppendUint64(s.record, uint64(value))
	}
	s.hash.Write(s.record)
	if status.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	return s.scanDirectory(parentFD, name)
}

func (s *treeScanner) scanDirectory(parentFD int, name string) error {
	fd, err := unix.Openat(parentFD, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	directory := os.NewFile(uintptr(fd), name)
	defer directory.Close()
	// An empty directory yields io.EOF. After any other error, the missing names change the fingerprint.
	names, _ := directory.Readdirnames(s.maxFileCount)
	slices.Sort(names)
	for _, childName := range names {
		if err := s.scanFile(fd, childName); err != nil {
			return err
		}
	}
	return nil
}

func isDirectory(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}
