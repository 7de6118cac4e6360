package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
)

const (
	lifetimeYears = 30
	// clockSkewAllowance backdates NotBefore, so that a machine whose clock is behind accepts a new certificate.
	clockSkewAllowance = 7 * 24 * time.Hour
	// sharedServerName is a DNS name in the certificate of every server of a cluster.
	sharedServerName = "server.heddle.invalid"
)

// Credentials are a server's TLS certificate and the CA that clients verify it against.
type Credentials struct {
	// Certificate's chain ends with the root certificate, so that an agent with only a Pin can select it.
	Certificate tls.Certificate
	// CA is the PEM CA certificate. It is empty if the system roots verify Certificate.
	CA string
	// source is set for an admin-supplied certificate, which may have been reloaded since Certificate was loaded.
	source *certificateSource
}

func newCertificateTemplate(name string) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: now.Add(-clockSkewAllowance), NotAfter: now.AddDate(lifetimeYears, 0, 0),
	}
}

func encodeCertificatePEM(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func (id *Identity) generateCA() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	root := newCertificateTemplate("Heddle " + id.Name())
	root.IsCA, root.MaxPathLenZero, root.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	id.CA, id.CAKey = encodeCertificatePEM(der), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY",
		Bytes: keyDER}))
	return err
}

func (id *Identity) parseCA() (tls.Certificate, error) {
	return tls.X509KeyPair([]byte(id.CA), []byte(id.CAKey))
}

// Issue creates a server certificate for hosts. Its private key exists only in memory.
func (id *Identity) Issue(hosts []string) (Credentials, error) {
	authority, err := id.parseCA()
	if err != nil {
		return Credentials{}, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Credentials{}, err
	}
	leaf := newCertificateTemplate("Heddle server")
	leaf.KeyUsage = x509.KeyUsageDigitalSignature
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, host := range append([]string{sharedServerName}, hosts...) {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, authority.Leaf, key.Public(), authority.PrivateKey)
	certificate := tls.Certificate{Certificate: [][]byte{der, authority.Leaf.Raw}, PrivateKey: key}
	return Credentials{Certificate: certificate, CA: id.CA}, err
}

// Files contains the paths of admin-supplied PEM files. If CA is empty, the system roots are trusted.
type Files struct{ Cert, Key, CA string }

// Load reads the files, and verifies that the certificate is valid for host.
func (f Files) Load(host string) (Credentials, error) {
	if f.Cert == "" || f.Key == "" {
		return Credentials{}, fmt.Errorf("a custom certificate requires both --tls-cert and --tls-key, "+
			"which are %q and %q", f.Cert, f.Key)
	}
	chainPEM, chainErr := datadir.ReadText(f.Cert)
	keyPEM, keyErr := datadir.ReadText(f.Key)
	ca, caErr := ReadCA(f.CA)
	if err := errors.Join(chainErr, keyErr, caErr); err != nil {
		return Credentials{}, err
	}
	pair, err := f.verifyPair(chainPEM, keyPEM, ca, host)
	if err != nil {
		return Credentials{}, err
	}
	source := &certificateSource{files: f, host: host, loadedPEM: chainPEM}
	source.currentCertificate.Store(&pair)
	return Credentials{Certificate: pair, CA: ca, source: source}, nil
}

// verifyPair returns the certificate with its complete chain, if it is valid for host and chains to ca.
func (f Files) verifyPair(chainPEM, keyPEM []byte, ca, host string) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair(chainPEM, keyPEM)
	if err != nil {
		return pair, fmt.Errorf("%s and %s are not a PEM certificate and its key: %w", f.Cert, f.Key, err)
	}
	intermediates := x509.NewCertPool()
	intermediates.AppendCertsFromPEM(chainPEM)
	chains, err := pair.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: NewCertPool(ca), Intermediates: intermediates})
	if err != nil {
		return pair, fmt.Errorf("clients of %s would reject %s: %w; "+
			"pass its CA certificate with --tls-ca, and one of its host names with --advertise", host, f.Cert, err)
	}
	pair.Certificate = nil
	for _, certificate := range chains[0] {
		pair.Certificate = append(pair.Certificate, certificate.Raw)
	}
	return pair, nil
}

// ReadCA returns the certificates in the PEM file at path, omitting any private key. It returns "" if path is empty.
func ReadCA(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := datadir.ReadText(path)
	if err != nil {
		return "", err
	}
	var ca string
	for block, remainingData := pem.Decode(data); block != nil; block, remainingData = pem.Decode(remainingData) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			ca += encodeCertificatePEM(block.Bytes)
		}
	}
	if ca == "" {
		return "", fmt.Errorf("%s contains no PEM certificate; expected a block that begins with -----BEGIN CERTIFICATE-----", path)
	}
	return ca, nil
}

// NewCertPool returns a pool of the PEM certificates in ca. If ca is empty it returns nil, which selects the system
// roots.
func NewCertPool(ca string) *x509.CertPool {
	if ca == "" {
		return nil
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(ca))
	return pool
}

// NewServerTLSConfig returns the TLS configuration for a listener.
func (c Credentials) NewServerTLSConfig() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.source == nil {
		config.Certificates = []tls.Certificate{c.Certificate}
	} else {
		config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.GetCertificate(), nil }
	}
	return config
}

// NewMutualTLSConfig returns the TLS configuration for both ends of a connection between servers. It sets ServerName
// because NATS would otherwise verify a peer that it dials by IP address against the first name in its route list.
func (c Credentials) NewMutualTLSConfig() *tls.Config {
	config := c.NewServerTLSConfig()
	config.ServerName = sharedServerName
	config.RootCAs, config.ClientCAs, config.ClientAuth = NewCertPool(c.CA), NewCertPool(c.CA), tls.RequireAndVerifyClientCert
	return config
}
