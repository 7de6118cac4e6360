// Package truststore converts CA certificates to a trust store that a JVM can read. It is internal.
package truststore

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

const (
	// Variable is the environment variable from which the generated ssl-client.xml takes the trust store's path.
	Variable = "HEDDLE_TRUSTSTORE"
	// Type is the Java key store type of a trust store.
	Type = "pkcs12"
	// FileName is the conventional base name of a trust store.
	FileName = "truststore.p12"
)

// systemBundlePaths are the CA bundles of Debian, Red Hat, SUSE, and Alpine or macOS.
var systemBundlePaths = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// BuildTrustStore returns a PKCS #12 trust store, without a password, that holds the certificates in caPEM. An empty
// caPEM means that the server's issuer is trusted system-wide, and selects this machine's CA bundle.
func BuildTrustStore(caPEM string) ([]byte, error) {
	source := "the cluster's CA certificate"
	if caPEM == "" {
		var err error
		source, caPEM, err = readSystemBundle()
		if err != nil {
			return nil, err
		}
	}
	entries := parseEntries([]byte(caPEM))
	if len(entries) == 0 {
		return nil, fmt.Errorf("cannot build a trust store: %s contains no valid PEM certificate", source)
	}
	return pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
}

// parseEntries skips invalid blocks, as x509.CertPool does. The aliases are numbered, because Java keeps only one
// entry for each alias, and a renewed CA has its predecessor's subject.
func parseEntries(bundle []byte) []pkcs12.TrustStoreEntry {
	var entries []pkcs12.TrustStoreEntry
	for block, remainingData := pem.Decode(bundle); block != nil; block, remainingData = pem.Decode(remainingData) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err == nil {
			alias := fmt.Sprintf("ca-%d", len(entries))
			entries = append(entries, pkcs12.TrustStoreEntry{Cert: certificate, FriendlyName: alias})
		}
	}
	return entries
}

func readSystemBundle() (path, bundle string, err error) {
	paths := systemBundlePaths
	if override := os.Getenv("SSL_CERT_FILE"); override != "" {
		paths = []string{override}
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if !errors.Is(err, fs.ErrNotExist) {
			return path, string(data), err
		}
	}
	return "", "", fmt.Errorf("cannot build a trust store: no CA bundle at %s; "+
		"set SSL_CERT_FILE to the issuer's PEM file", strings.Join(paths, ", "))
}
