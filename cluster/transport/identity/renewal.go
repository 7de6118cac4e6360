package identity

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
)

// certificateSource stores the admin-supplied files and the latest valid certificate loaded from them.
type certificateSource struct {
	files              Files
	host               string
	currentCertificate atomic.Pointer[tls.Certificate]
	// loadedPEM is the content of files.Cert from which current was parsed.
	loadedPEM []byte
}

// GetCertificate returns the certificate for new connections.
func (c Credentials) GetCertificate() *tls.Certificate {
	if c.source == nil {
		return &c.Certificate
	}
	return c.source.currentCertificate.Load()
}

// GetExpiry returns the earliest expiry time in the certificate chain, or the zero time if the chain is empty.
func (c Credentials) GetExpiry() (expiry time.Time) {
	for _, der := range c.GetCertificate().Certificate {
		certificate, err := x509.ParseCertificate(der)
		if err == nil && (expiry.IsZero() || certificate.NotAfter.Before(expiry)) {
			expiry = certificate.NotAfter
		}
	}
	return expiry
}

// ReloadCertificate reloads the admin-supplied certificate and key if the certificate file has changed. After an error
// the previous pair stays in use. The CA is not reloaded, because clients store a copy of it. Calls must not be
// concurrent.
func (c Credentials) ReloadCertificate() (isReloaded bool, err error) {
	if c.source == nil {
		return false, nil
	}
	chainPEM, err := datadir.ReadText(c.source.files.Cert)
	if err != nil || bytes.Equal(chainPEM, c.source.loadedPEM) {
		return false, err
	}
	keyPEM, err := datadir.ReadText(c.source.files.Key)
	if err != nil {
		return false, err
	}
	pair, err := c.source.files.verifyPair(chainPEM, keyPEM, c.CA, c.source.host)
	if err != nil {
		return false, err
	}
	c.source.loadedPEM = chainPEM
	c.source.currentCertificate.Store(&pair)
	return true, nil
}
