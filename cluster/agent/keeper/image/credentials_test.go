//go:build linux

package image

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTokenAuthentication(t *testing.T) {
	f := newFixture(t, Options{})
	image := buildMarkedImage("private", "")
	reference := f.registry.Push("app:1", image)
	f.registry.RequireLogin("app", "alice", "correct-secret")
	f.assertFailure(f.alice, reference, CauseDenied, "HTTP 401 UNAUTHORIZED", "requires credentials")

	path := imagetest.WriteDockerConfig(f.alice.getVariable("HOME"), f.registry.Host, "alice", "wrong-secret")
	failure := f.assertFailure(f.alice, reference, CauseDenied, "does not accept the credentials from "+path)
	testutil.AssertEqual(t, "whether the error has the password", strings.Contains(failure.Error(), "-secret"), false)

	imagetest.WriteDockerConfig(f.alice.getVariable("HOME"), f.registry.Host, "alice", "correct-secret")
	revokeTokensOnce := sync.OnceFunc(f.registry.RevokeTokens)
	f.interceptBlob(image.Config, func(writer http.ResponseWriter, request *http.Request, next http.Handler) {
		revokeTokensOnce()
		next.ServeHTTP(writer, request)
	})
	f.assertFile(f.requireImage(f.alice, reference), "marker", "private")
	f.assertFailure(f.bob, reference+"@"+image.Digest.String(), CauseDenied)
}

// describeCredentials returns the secrets that account has for repository, followed by the problems of the search.
func describeCredentials(t testing.TB, account Account, repository string) string {
	result := findCredentials(t.Context(), account, testutil.Must(name.NewRepository(repository)))
	config := testutil.Must(result.authenticator.Authorization())
	return config.Password + config.IdentityToken + strings.Join(result.problems, "; ")
}

func TestCredentialsMatchOnlyTheirRegistry(t *testing.T) {
	account := newAccount(t, "alice")
	writeTestFile(account.getVariable("HOME")+"/.docker/config.json", "\ufeff"+`{"auths": {`+"\r\n"+`
		"https://index.docker.io/v1/": {"auth": "dTpodWI="},
		"Example.com": {"username": "u", "password": "host"},
		"example.com/team/": {"username": "u", "password": "team"},
		"example.com:5000": {"identitytoken": "token"},
		"empty.example": {},
		"invalid.example": {"auth": "!"}}}`)
	for repository, expected := range map[string]string{
		"python": "hub", "docker.io/team/app": "hub", "example.com/app": "host", "example.com/team/a/b": "team",
		"example.com/team2/app": "host", "example.com:5000/app": "token", "example.com:5001/app": "",
		"example.com.other.example/app": "", "other.example/example.com": "", "empty.example/app": "",
	} {
		testutil.AssertEqual(t, "the secret for "+repository, describeCredentials(t, account, repository), expected)
	}
	testutil.AssertContains(t, describeCredentials(t, account, "invalid.example/app"), "USER:PASSWORD in base64")
}

func TestCredentialFilePrecedence(t *testing.T) {
	account := newAccount(t, "alice")
	home := account.getVariable("HOME")
	for _, test := range []struct{ path, variable string }{
		{"/.docker/config.json", ""}, {"/.config/containers/auth.json", ""}, {"/run/containers/auth.json", ""},
		{"/docker/config.json", "DOCKER_CONFIG=" + home + "/docker"}, {"/auth", "REGISTRY_AUTH_FILE=" + home + "/auth"},
	} {
		writeTestFile(
			home+test.path,
			fmt.Sprintf(`{"auths":{"example.com":{"username":"u","password":%q}}}`, test.path),
		)
		account.Env = append(account.Env, test.variable)
		testutil.AssertEqual(t, "the selected file", describeCredentials(t, account, "example.com/app"), test.path)
	}
}

func TestUnusableCredentialFileAffectsOnlyPrivateImages(t *testing.T) {
	f := newFixture(t, Options{})
	publicReference := f.registry.Push("public:1", buildMarkedImage("public", ""))
	privateReference := f.registry.Push("private:1", buildMarkedImage("private", ""))
	f.registry.RequireLogin("private", "alice", "password")
	for content, expected := range map[string]string{
		"{\n\"auths\": secret":     "config.json has invalid JSON in line 2",
		`{"auths": []}`:            `"auths" and "credHelpers" must be objects`,
		`{"credsStore": "absent"}`: `"docker-credential-absent" is not in PATH`,
	} {
		writeTestFile(f.alice.getVariable("HOME")+"/.docker/config.json", content)
		f.assertFile(f.requireImage(f.alice, publicReference), "marker", "public")
		f.assertFailure(f.alice, privateReference, CauseDenied, expected)
	}
}

// installHelper makes the account's credential helper for example.com return the output of command as its secret.
func installHelper(account Account, command string) {
	home := account.getVariable("HOME")
	writeTestFile(home+"/.docker/config.json", `{"credHelpers": {"example.com": "test"}, "credsStore": "empty"}`)
	writeTestFile(
		home+"/docker-credential-test",
		"#!/bin/sh\n"+`printf '{"Username":"u","Secret":"%s"}' "$(`+command+`)"`,
	)
	writeTestFile(home+"/docker-credential-empty", "#!/bin/sh\necho credentials not found in native keychain; exit 1")
}

func TestCredentialHelperReceivesHost(t *testing.T) {
	account := newAccount(t, "alice")
	installHelper(account, "echo $1 $(cat)")
	testutil.AssertEqual(t, "the secret", describeCredentials(t, account, "example.com/app"), "get example.com")
	testutil.AssertEqual(t, "the secret of another host", describeCredentials(t, account, "other.example/app"), "")
}

func TestRootKeeperUsesAccountPrivileges(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("switching accounts requires root")
	}
	const uid = 54321
	f := newFixture(t, Options{})
	account, home := f.alice, f.alice.getVariable("HOME")
	account.UID, account.GID, account.Credential = uid, uid, &syscall.Credential{Uid: uid, Gid: uid}
	account.RunAsOwner = func(work func() error) error {
		testutil.Must(0, unix.Setfsuid(uid))
		defer func() { testutil.Must(0, unix.Setfsuid(0)) }()
		return work()
	}
	for _, directory := range []string{filepath.Dir(home), home, filepath.Dir(f.store.options.Path)} {
		testutil.RequireNoError(t, os.Chmod(directory, 0o755))
	}
	if _, err := account.readDirectory(home); err != nil {
		t.Skipf("uid %d cannot access the temporary directory: %v", uid, err)
	}
	reference := f.registry.Push("app:1", buildMarkedImage("private", ""))
	f.registry.RequireLogin("app", "root", "password")
	path := imagetest.WriteDockerConfig(home, f.registry.Host, "root", "password")
	f.assertFailure(account, reference, CauseDenied, "cannot open "+path+": permission denied")

	testutil.RequireNoError(t, os.Chown(path, uid, uid))
	image := f.requireImage(account, reference)
	owner := testutil.Must(os.Stat(image.Root + "/marker")).Sys().(*syscall.Stat_t).Uid
	testutil.AssertEqual(t, "the owner of the file", owner, uid)
	testutil.AssertEqual(
		t,
		"the mode of the root's parent",
		testutil.Must(os.Stat(image.Root+"/..")).Mode().Perm(),
		0o700,
	)

	imagetest.WriteLayout(home+"/layout", map[string]imagetest.Image{"": buildMarkedImage("local", "")})
	testutil.RequireNoError(t, os.Chmod(home+"/layout/blobs", 0o700))
	f.assertFailure(account, "oci:"+home+"/layout", CauseDenied, "permission denied")

	installHelper(account, "id -u")
	testutil.AssertEqual(
		t,
		"the uid of the helper",
		describeCredentials(t, account, "example.com/app"),
		fmt.Sprint(uid),
	)
}
