//go:build linux

package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
)

const maxCredentialFileBytes = 1 << 20

// credentials is the result of the search for an account's credentials for one repository.
type credentials struct {
	authenticator authn.Authenticator
	// path is the file that provided authenticator. It is empty for anonymous access.
	path string
	// problems describes the unusable files and helpers. They do not prevent the pull of a public image.
	problems []string
}

// credentialFile is Docker's config.json, or Podman's auth.json.
type credentialFile struct {
	// Auths is decoded lazily, so that an invalid entry affects only its registry.
	Auths       map[string]json.RawMessage
	CredHelpers map[string]string
	CredsStore  string
}

// listCredentialPaths returns the account's credential files in the order of their precedence.
func listCredentialPaths(account Account) []string {
	paths := []string{account.getVariable("REGISTRY_AUTH_FILE")}
	dockerDirectory := account.getVariable("DOCKER_CONFIG")
	if dockerDirectory != "" {
		paths = append(paths, dockerDirectory+"/config.json")
	}
	runtimeDirectory := cmp.Or(account.getVariable("XDG_RUNTIME_DIR"), fmt.Sprint("/run/user/", account.UID))
	paths = append(paths, runtimeDirectory+"/containers/auth.json", account.getConfigPath("containers/auth.json"))
	if dockerDirectory == "" {
		paths = append(paths, account.getVariable("HOME")+"/.docker/config.json")
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// findCredentials returns the first credentials for repository in the account's files.
func findCredentials(ctx context.Context, account Account, repository name.Repository) credentials {
	result := credentials{authenticator: authn.Anonymous}
	for _, path := range listCredentialPaths(account) {
		config, err := readCredentials(ctx, account, path, repository)
		if err != nil && CauseOf(err) != CauseNotFound {
			result.problems = append(result.problems, err.Error())
		}
		if err == nil && config != (authn.AuthConfig{}) {
			result.authenticator, result.path = authn.FromConfig(config), path
			break
		}
	}
	return result
}

func (c credentials) describeRejection() string {
	description := "it requires credentials; log in with docker or podman as the task's account on the node"
	if c.path != "" {
		description = "it does not accept the credentials from " + c.path
	}
	description = "the repository does not exist, or " + description
	return strings.Join(append(slices.Clone(c.problems), description), "; ")
}

// readCredentials returns the zero value if the file at path has no credentials for repository. Errors do not quote the
// file's content.
func readCredentials(
	ctx context.Context, account Account, path string, repository name.Repository,
) (authn.AuthConfig, error) {
	var config authn.AuthConfig
	file, err := loadCredentialFile(account, path)
	if err != nil {
		return config, err
	}
	var helperErr error
	if helper := cmp.Or(findEntry(file.CredHelpers, repository), file.CredsStore); helper != "" {
		config, helperErr = runCredentialHelper(ctx, account, helper, repository.RegistryStr())
	}
	entry := findEntry(file.Auths, repository)
	if config != (authn.AuthConfig{}) || entry == nil {
		return config, helperErr
	}
	if json.Unmarshal(entry, &config) != nil {
		return config, fmt.Errorf(`the entry for %s in %s is invalid; "auth" must be USER:PASSWORD in base64`,
			repository.RegistryStr(), path)
	}
	if config == (authn.AuthConfig{}) {
		return config, helperErr
	}
	return config, nil
}

func loadCredentialFile(account Account, path string) (file credentialFile, err error) {
	if !filepath.IsAbs(path) {
		return file, fmt.Errorf("the credential file %q is ignored, because its path is not absolute", path)
	}
	data, err := account.readFile(path, maxCredentialFileBytes)
	if err != nil {
		return file, err
	}
	text, err := textfile.Read(bytes.NewReader(data), path, maxCredentialFileBytes)
	if err != nil || strings.TrimSpace(text) == "" {
		return file, err
	}
	err = json.Unmarshal([]byte(text), &file)
	if syntaxError, isSyntaxError := errors.AsType[*json.SyntaxError](err); isSyntaxError {
		lineNumber := 1 + strings.Count(text[:min(int(syntaxError.Offset), len(text))], "\n")
		return file, fmt.Errorf("%s has invalid JSON in line %d", path, lineNumber)
	}
	if err != nil {
		return file, fmt.Errorf(
			`%s is invalid; "auths" and "credHelpers" must be objects, and "credsStore" a string`,
			path,
		)
	}
	return file, nil
}

// findEntry returns the value whose key is the longest of repository, its namespaces and its registry, or the zero
// value.
func findEntry[Value any](entries map[string]Value, repository name.Repository) (value Value) {
	keys := slices.Sorted(maps.Keys(entries))
	for scope := normalizeScope(repository.Name()); scope != "." && scope != "/"; scope = path.Dir(scope) {
		if value, exists := entries[scope]; exists {
			return value
		}
		if index := slices.IndexFunc(keys, func(key string) bool { return normalizeScope(key) == scope }); index >= 0 {
			return entries[keys[index]]
		}
	}
	return value
}

// normalizeScope converts a key of a credential file to HOST[/NAMESPACE]. The path of a URL is an API version, as in
// "https://index.docker.io/v1/".
func normalizeScope(key string) string {
	_, urlRemainder, isURL := strings.Cut(key, "://")
	if isURL {
		key, _, _ = strings.Cut(urlRemainder, "/")
	}
	host, namespace, _ := strings.Cut(strings.ToLower(strings.TrimSpace(key)), "/")
	if host == "docker.io" || host == "registry-1.docker.io" {
		host = name.DefaultRegistry
	}
	return path.Join(host, namespace)
}
