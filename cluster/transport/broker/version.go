package broker

import (
	"fmt"

	"golang.org/x/mod/semver"
)

// minVersion is the first NATS version with batched direct gets, which journal reads require.
const minVersion = "2.11"

func checkVersion(serverName, version string) error {
	if semver.Compare(semver.MajorMinor("v"+version), "v"+minVersion) >= 0 {
		return nil
	}
	return fmt.Errorf("NATS server %q has version %q, and --nats-url needs %s or later for batched reads of the journal; "+
		"upgrade every NATS server, or omit --nats-url to use the embedded NATS server",
		serverName, version, minVersion)
}
