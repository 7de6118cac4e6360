package crontab

import (
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/messages"
)

// GetLocalZone returns the name of this machine's time zone, which its cron uses. It returns "" for UTC.
func GetLocalZone() (string, error) {
	_, januaryOffset := time.Date(time.Now().Year(), time.January, 1, 0, 0, 0, 0, time.Local).Zone()
	_, julyOffset := time.Date(time.Now().Year(), time.July, 1, 0, 0, 0, 0, time.Local).Zone()
	if januaryOffset == 0 && julyOffset == 0 {
		return "", nil
	}
	name := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if name == "" {
		name, _ = os.Readlink("/etc/localtime") // Readlink fails for a regular file, which leaves name empty.
	}
	if _, zoneName, found := strings.Cut(name, "zoneinfo/"); found {
		name = zoneName
	}
	if _, err := cron.LoadZone(name); err != nil || name == "" {
		return "", messages.Invalid("cannot determine this machine's time zone; pass the crontab's time zone with --tz, " +
			"such as Europe/Berlin")
	}
	return name, nil
}

// GetLocalUser returns the current user name, which most likely owns the imported crontab, or "" if it is unknown.
func GetLocalUser() string {
	if account, err := user.Current(); err == nil {
		return account.Username
	}
	return ""
}
