package server

import (
	"context"
	"crypto/tls"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/cluster/server/metrics"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

const (
	certificateCheckInterval = time.Second
	// expiryWarningPeriod is how long before its expiry a certificate is logged as expiring.
	expiryWarningPeriod = 14 * 24 * time.Hour
	peerProbeTimeout    = 3 * time.Second
)

// watchCertificate reloads --tls-cert when the file changes, and logs a warning expiryWarningPeriod before expiry. It
// resigns the term if the certificate has expired and a peer's certificate is valid. It runs until the server stops.
func (s *Server) watchCertificate() {
	if s.options.TLS == (identity.Files{}) {
		return
	}
	path := s.options.TLS.Cert
	reloadWarnings, expiryWarnings := &rate.Sometimes{Interval: time.Minute}, &rate.Sometimes{Interval: time.Hour}
	for ticks := time.Tick(certificateCheckInterval); ; {
		isReloaded, err := s.credentials.ReloadCertificate()
		expiry := s.credentials.GetExpiry()
		if err != nil {
			reloadWarnings.Do(func() {
				s.log.Warn("cannot reload --tls-cert, so the previous certificate stays in use", "error", err)
			})
		}
		if isReloaded {
			s.log.Info("reloaded the TLS certificate", "file", path, "expires", expiry)
			expiryWarnings = &rate.Sometimes{Interval: time.Hour}
		}
		if time.Until(expiry) < expiryWarningPeriod {
			expiryWarnings.Do(func() {
				s.log.Warn("the TLS certificate expires soon or has expired; replace --tls-cert and --tls-key", "file",
					path, "expires", expiry)
			})
		}
		term, _ := s.getCurrentTerm()
		if term != nil && s.shouldYieldToPeer() {
			s.log.Error("the TLS certificate has expired, so another server takes over", "file", path)
			term.Journal.Resign()
		}
		select {
		case <-ticks:
		case <-s.lifetime.Done():
			return
		}
	}
}

// shouldYieldToPeer reports whether this server's certificate has expired, and another server presents a valid
// certificate. If every certificate has expired, a handover would disconnect the agents, which could not reconnect.
func (s *Server) shouldYieldToPeer() bool {
	if !s.addresses.usesTLS || time.Now().Before(s.credentials.GetExpiry()) {
		return false
	}
	return slices.ContainsFunc(s.addresses.servers, func(peer identity.Address) bool {
		return peer != s.addresses.self && s.isPeerTrusted(peer)
	})
}

func (s *Server) isPeerTrusted(peer identity.Address) bool {
	ctx, cancel := context.WithTimeout(s.lifetime, peerProbeTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: identity.NewCertPool(s.credentials.CA)}}
	conn, err := dialer.DialContext(ctx, "tcp", peer.String())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// waitForPeerTakeover excludes a server with an expired certificate from the next election.
func (s *Server) waitForPeerTakeover() {
	if !s.shouldYieldToPeer() {
		return
	}
	select {
	case <-time.After(2 * journal.Lease):
	case <-s.lifetime.Done():
	}
}

// addCertificateExpiry adds this server's certificate expiry to a metrics request, which the active server handles.
func (s *Server) addCertificateExpiry(r *http.Request) {
	if s.addresses.usesTLS && r.URL.Path == "/metrics" && r.Header.Get(forwardedByHeader) == "" {
		r.Header.Set(metrics.CertificateExpiryHeader, strconv.FormatInt(s.credentials.GetExpiry().Unix(), 10))
	}
}
