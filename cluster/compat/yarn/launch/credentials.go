package launch

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/truststore"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// tokenFileScript writes the token file. Its format argument is the file's content as a word for printf's %b.
const tokenFileScript = `export HADOOP_TOKEN_FILE_LOCATION=$PWD/container_tokens
printf %%b %s >"$HADOOP_TOKEN_FILE_LOCATION" || exit
`

// masterFieldsScript encodes the identifier and the password of the master's tokens, each with its length byte. The
// password differs in each attempt, so the script takes it from the node. The format argument is the job's number.
const masterFieldsScript = `[[ $(<"$HEDDLE_CONTEXT") =~ \"token\":\"([^\"]+)\" ]] || exit
heddle_identifier=master.%d.$HEDDLE_TASK_ATTEMPT
printf -v heddle_master_fields '\\x%%02x%%s' ${#heddle_identifier} "$heddle_identifier" \
  ${#BASH_REMATCH[1]} "${BASH_REMATCH[1]}"
`

const (
	// trustStoreScript writes the trust store. Its format argument is the store's content as a word for printf's %b.
	trustStoreScript = `export ` + truststore.Variable + `=$PWD/` + truststore.FileName + `
printf %%b %s >"$` + truststore.Variable + `" || exit
`
	// systemTrustStoreScript selects the JVM's own trust store, for a server whose issuer is trusted system-wide.
	systemTrustStoreScript = findJavaScript + `export ` + truststore.Variable + `=$JAVA_HOME/lib/security/cacerts
`
)

// isClusterToken reports whether t is a credential for Heddle itself. Hadoop's clients copy all their tokens into a
// launch context, and none of these may reach the journal or a container.
func isClusterToken(t token.Token) bool {
	switch t.Kind {
	case token.KindClient, token.KindMaster, token.KindNode, token.KindContainer:
		return true
	}
	return api.IsDerivedIdentifier(string(t.Identifier))
}

// removeClusterTokens returns a copy of credentials with only the secrets and the tokens of other services.
func removeClusterTokens(credentials token.Credentials) token.Credentials {
	retainedCredentials := token.Credentials{Tokens: map[string]token.Token{}, Secrets: credentials.Secrets}
	maps.Copy(retainedCredentials.Tokens, credentials.Tokens)
	maps.DeleteFunc(retainedCredentials.Tokens, func(_ string, t token.Token) bool { return isClusterToken(t) })
	return retainedCredentials
}

// buildWorkerSetup returns the script that writes a worker's token file.
func buildWorkerSetup(credentials token.Credentials) string {
	return fmt.Sprintf(tokenFileScript, quoteBytes(removeClusterTokens(credentials).Encode()))
}

// buildMasterSetup returns the script that writes the token file and the trust store of the master of app. The master's
// own token replaces each WebHDFS token of the submitter. caPEM is the CA certificate of the cluster.
func buildMasterSetup(credentials token.Credentials, app messages.AppID, caPEM string) (string, error) {
	placeholder := []byte(rand.Text())
	master := removeClusterTokens(credentials)
	master.Tokens[string(token.KindMaster)] = token.Token{Identifier: placeholder, Kind: token.KindMaster}
	usesTLS := false
	for alias, t := range credentials.Tokens {
		if isClusterToken(t) && (t.Kind == token.KindWebHDFS || t.Kind == token.KindSWebHDFS) {
			master.Tokens[alias] = token.Token{Identifier: placeholder, Kind: t.Kind, Service: t.Service}
			usesTLS = usesTLS || t.Kind == token.KindSWebHDFS
		}
	}
	// The separator is the encoding of the placeholder identifier and of an empty password.
	separator := fmt.Appendf(nil, "%c%s\x00", len(placeholder), placeholder)
	var parts []string
	for part := range bytes.SplitSeq(master.Encode(), separator) {
		parts = append(parts, quoteBytes(part))
	}
	script := fmt.Sprintf(masterFieldsScript, uint64(app)) +
		fmt.Sprintf(tokenFileScript, strings.Join(parts, `"$heddle_master_fields"`))
	switch {
	case !usesTLS:
		return script, nil
	case caPEM == "":
		return script + systemTrustStoreScript, nil
	}
	store, err := truststore.BuildTrustStore(caPEM)
	return script + fmt.Sprintf(trustStoreScript, quoteBytes(store)), err
}

// quoteBytes returns a shell word that printf's %b converts to data.
func quoteBytes(data []byte) string {
	word := []byte{'\''}
	for _, b := range data {
		if b >= ' ' && b <= '~' && b != '\'' && b != '\\' {
			word = append(word, b)
		} else {
			word = fmt.Appendf(word, `\x%02x`, b)
		}
	}
	return string(append(word, '\''))
}
