package truststore_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/truststore"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func generateCertificatePEM(t *testing.T) string {
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	testutil.RequireNoError(t, err)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	testutil.RequireNoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func convertToStoreAndBack(t *testing.T, caPEM string) string {
	store, err := truststore.BuildTrustStore(caPEM)
	testutil.RequireNoError(t, err)
	certificates, err := pkcs12.DecodeTrustStore(store, "")
	testutil.RequireNoError(t, err)
	var bundle strings.Builder
	for _, certificate := range certificates {
		bundle.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
	}
	return bundle.String()
}

func TestStoreHoldsEveryCertificate(t *testing.T) {
	bundle := generateCertificatePEM(t) + generateCertificatePEM(t)
	testutil.AssertEqual(t, "certificates", convertToStoreAndBack(t, bundle), bundle)
}

func TestEmptyCASelectsTheSystemBundle(t *testing.T) {
	bundle, path := generateCertificatePEM(t), filepath.Join(t.TempDir(), "bundle.pem")
	t.Setenv("SSL_CERT_FILE", path)
	_, err := truststore.BuildTrustStore("")
	testutil.AssertError(t, err, path)
	testutil.RequireNoError(t, os.WriteFile(path, []byte(bundle), 0o600))
	testutil.AssertEqual(t, "certificates", convertToStoreAndBack(t, ""), bundle)
}

func TestTextWithoutCertificateIsRejected(t *testing.T) {
	_, err := truststore.BuildTrustStore("not PEM")
	testutil.AssertError(t, err, "no valid PEM certificate")
}
