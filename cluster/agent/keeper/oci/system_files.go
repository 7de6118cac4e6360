//go:build linux

package oci

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// DefaultShell is the account's shell in an image, which may lack the shell that it has on the host.
const DefaultShell = "/bin/sh"

// maxSystemFileBytes bounds the part of an image's passwd or group file that is used.
const maxSystemFileBytes = 4 << 20

// writeSystemFiles writes the files that override the image's /etc: its passwd and group with the account, and the
// host's name resolution.
func writeSystemFiles(etcDirectory string, config *Config) error {
	account := config.Account
	uid, gid := strconv.Itoa(account.UID), strconv.Itoa(account.GID)
	hostGroups, _ := os.ReadFile("/etc/group") // A group of a directory service gets the account's name.
	groupName := cmp.Or(findEntryName(string(hostGroups), gid), account.Name)
	contents := map[string]string{
		"passwd": fmt.Sprintf("%s:x:%s:%s::%s:%s\n", account.Name, uid, gid, account.Home, DefaultShell) +
			removeEntries(readImageFile(config.ImageRoot, "etc/passwd"), account.Name, uid),
		"group": fmt.Sprintf("%s:x:%s:\n", groupName, gid) +
			removeEntries(readImageFile(config.ImageRoot, "etc/group"), groupName, gid),
	}
	for _, name := range []string{"hosts", "resolv.conf"} {
		if content, err := os.ReadFile("/etc/" + name); err == nil {
			contents[name] = string(content)
		}
	}
	var err error
	for name, content := range contents {
		err = errors.Join(err, os.WriteFile(filepath.Join(etcDirectory, name), []byte(content), 0o644))
	}
	return err
}

// readImageFile returns the content of a regular file in the image, or "". Links are resolved within imageRoot.
func readImageFile(imageRoot, path string) string {
	rootFD, err := unix.Open(imageRoot, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(rootFD)
	fd, err := unix.Openat2(rootFD, path, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return ""
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxSystemFileBytes))
	return string(content)
}

// parseEntry returns the name and the id of a line of a passwd or group file.
func parseEntry(line string) (name, id string) {
	fields := append(strings.SplitN(line, ":", 4), "", "")
	return fields[0], fields[2]
}

func findEntryName(entries, id string) string {
	for line := range strings.Lines(entries) {
		if entryName, entryID := parseEntry(line); entryID == id {
			return entryName
		}
	}
	return ""
}

// removeEntries returns the lines of entries that have neither name nor id.
func removeEntries(entries, name, id string) string {
	var remainingLines strings.Builder
	for line := range strings.Lines(entries) {
		if entryName, entryID := parseEntry(line); entryName != name && entryID != id {
			remainingLines.WriteString(line)
		}
	}
	return remainingLines.String()
}
