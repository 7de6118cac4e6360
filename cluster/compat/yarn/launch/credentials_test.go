//go:build linux

package launch

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const userPassword = "password-of-the-user"

// buildSubmittedCredentials returns a user's tokens for Heddle, a token for another service, and a binary secret.
func buildSubmittedCredentials() token.Credentials {
	identifier, password := []byte("user.0123"), []byte(userPassword)
	allBytes := make([]byte, 256)
	for i := range allBytes {
		allBytes[i] = byte(i)
	}
	return token.Credentials{
		Tokens: map[string]token.Token{
			"rm":      {Identifier: identifier, Password: password, Kind: token.KindClient, Service: "10.0.0.1:1"},
			"staging": {Identifier: identifier, Password: password, Kind: token.KindSWebHDFS, Service: "10.0.0.1:2"},
			"other":   {Identifier: []byte{1}, Password: []byte{2}, Kind: token.KindWebHDFS, Service: "10.0.0.9:3"},
		},
		Secrets: map[string][]byte{"sparkCookie": allBytes},
	}
}

func buildCertificatePEM() (certificatePEM string, der []byte) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	der = server.Certificate().Raw
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), der
}

func assertCredentials(t *testing.T, process *exec.Cmd, expected token.Credentials) {
	t.Helper()
	actual := testutil.Must(token.DecodeCredentials(testutil.Must(process.Output())))
	if difference := cmp.Diff(expected, actual); difference != "" {
		t.Errorf("the token file differs (-expected +actual):\n%s", difference)
	}
}

func TestMasterGetsItsOwnTokenInsteadOfTheUsers(t *testing.T) {
	submittedCredentials := buildSubmittedCredentials()
	caPEM, _ := buildCertificatePEM()
	process := newProcess(t, Context{Command: "cat $HADOOP_TOKEN_FILE_LOCATION", Credentials: submittedCredentials}, caPEM)
	if strings.Contains(fmt.Sprint(process.Args, process.Env), userPassword) {
		t.Error("the job's specification contains the user's password")
	}
	identifier, password := []byte("master.12.2"), []byte(testMasterToken)
	assertCredentials(t, process, token.Credentials{Secrets: submittedCredentials.Secrets, Tokens: map[string]token.Token{
		string(token.KindMaster): {Identifier: identifier, Password: password, Kind: token.KindMaster},
		"staging":                {Identifier: identifier, Password: password, Kind: token.KindSWebHDFS, Service: "10.0.0.1:2"},
		"other":                  submittedCredentials.Tokens["other"],
	}})
}

func TestMasterTrustsTheClustersCertificate(t *testing.T) {
	caPEM, der := buildCertificatePEM()
	process := newProcess(t, Context{Command: "cat $HEDDLE_TRUSTSTORE", Credentials: buildSubmittedCredentials()}, caPEM)
	certificates := testutil.Must(pkcs12.DecodeTrustStore(testutil.Must(process.Output()), ""))
	testutil.AssertEqual(t, "the trusted certificate", string(certificates[0].Raw), string(der))
}

func TestWorkerGetsNoTokenForTheCluster(t *testing.T) {
	submittedCredentials := buildSubmittedCredentials()
	submittedCredentials.Tokens["master"] = token.Token{Identifier: []byte("master.12.2"), Kind: token.KindMaster}
	process := exec.CommandContext(t.Context(), "/bin/bash", "-c",
		buildWorkerSetup(submittedCredentials)+"cat container_tokens")
	process.Dir = t.TempDir()
	assertCredentials(t, process, token.Credentials{
		Secrets: submittedCredentials.Secrets, Tokens: map[string]token.Token{"other": submittedCredentials.Tokens["other"]},
	})
}
