package server

import (
	"context"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

const versionCheckInterval = 5 * time.Second

func (p peer) getVersion() string {
	if p.report == nil {
		return client.UnknownVersion
	}
	return p.report.Version
}

// logVersionMismatches logs when a peer's version starts or stops differing from this server's, until the server stops.
func (s *Server) logVersionMismatches() {
	mismatches := map[identity.Address]string{}
	for ticks := time.Tick(versionCheckInterval); len(s.addresses.servers) > 1; {
		for _, p := range s.frontend.queryPeers(s.lifetime, false) {
			loggedVersion, wasMismatched := mismatches[p.address]
			switch version := p.getVersion(); {
			case !p.isReachable:
			case version == s.options.Version && wasMismatched:
				delete(mismatches, p.address)
				s.log.Info("the other server now runs the same version", "server", p.address, "version", version)
			case version != s.options.Version && (!wasMismatched || version != loggedVersion):
				mismatches[p.address] = version
				s.log.Warn("version mismatch between servers; upgrade all to one version",
					"server", p.address, "version", version, "own_version", s.options.Version)
			}
		}
		select {
		case <-ticks:
		case <-s.lifetime.Done():
			return
		}
	}
}

// checkFormatUpgrade implements journal.Options.CheckFormatUpgrade. A server stops at the first commit of a format that
// it cannot read, so this server does not acquire the leader lease while the quorum depends on older servers.
func (s *Server) checkFormatUpgrade(ctx context.Context) error {
	if !s.addresses.isClustered(s.options) {
		return nil
	}
	var upgradedCount int
	var outdatedServers []string
	for _, p := range s.frontend.queryPeers(ctx, false) {
		if p.report != nil && p.report.JournalFormat >= journal.Format {
			upgradedCount++
		} else if p.isReachable {
			outdatedServers = append(outdatedServers, p.address.String())
		}
	}
	if len(outdatedServers) == 0 || upgradedCount > len(s.addresses.servers)/2 {
		return nil
	}
	return messages.Fail(messages.CodeUnavailable, "server %s does not become active before a majority of the servers reads "+
		"journal format %d; wait for a server of the previous version to become active, or upgrade %s",
		s.addresses.self, journal.Format, messages.FormatList(outdatedServers))
}
