//go:build linux

package webhdfs_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/webhdfs"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

type fixture struct {
	t       *testing.T
	cluster *local.Cluster
	yarn    model.Cluster
}

func startCluster(t *testing.T) *fixture {
	t.Parallel()
	settings := testutil.Must(config.Parse("uploads: {max_size: 2M, user_quota: 3M}"))
	options := local.Options{Server: server.Options{Config: settings, YARNRPC: "127.0.0.1:0"}, Nodes: 1, Simulate: true}
	cluster := testutil.Must(local.Start(t.Context(), options))
	t.Cleanup(func() { _ = cluster.Close() })
	return &fixture{t, cluster, model.NewCluster(testutil.Must(cluster.WaitForTerm(t.Context())).API)}
}

// session sends requests with one delegation token.
type session struct {
	*fixture
	token token.Token
}

func (f *fixture) createUser(name string) session {
	userContext := f.cluster.Context()
	userContext.Token = testutil.Must(f.cluster.Client.CreateToken(f.t.Context(),
		client.TokenRequest{User: name})).Secret
	userClient := testutil.Must(client.New(userContext))
	defer userClient.Close()
	derivedToken := testutil.Must(userClient.CreateYARNToken(f.t.Context()))
	return session{f, token.Token{Identifier: []byte(derivedToken.Identifier), Password: []byte(derivedToken.Password)}}
}

// step is one request, such as "GET /a?op=OPEN", and a substring of the expected status and body.
type step struct{ request, body, expected string }

// runSteps follows redirects. It sends each body without a length, as Hadoop's client does.
func (s session) runSteps(steps ...step) {
	s.t.Helper()
	for _, testStep := range steps {
		method, target, _ := strings.Cut(testStep.request, " ")
		address := s.cluster.Context().Servers[0] + "/webhdfs/v1" + target + "&delegation=" + s.token.EncodeURL()
		response := s.sendRequest(method, address, nil)
		if response.StatusCode == http.StatusTemporaryRedirect {
			response.Body.Close()
			response = s.sendRequest(method, response.Header.Get("Location"),
				io.MultiReader(strings.NewReader(testStep.body)))
		}
		actual := fmt.Sprintf("%d %s", response.StatusCode, testutil.Must(io.ReadAll(response.Body)))
		response.Body.Close()
		if !strings.Contains(actual, testStep.expected) {
			s.t.Errorf("%s: the response is %.500q; expected it to contain %q", testStep.request, actual,
				testStep.expected)
		}
	}
}

func (s session) sendRequest(method, address string, body io.Reader) *http.Response {
	return testutil.Must(http.DefaultTransport.RoundTrip(
		testutil.Must(http.NewRequestWithContext(s.t.Context(), method, address, body))))
}

func TestFileOperations(t *testing.T) {
	f := startCluster(t)
	f.createUser("ann").runSteps([]step{
		{"GET /?op=GETHOMEDIRECTORY", "", `{"Path":"/user/ann"}`},
		{"GET /?op=GETSERVERDEFAULTS", "", `"trashInterval":0`},
		{"GET /?op=GETFILESTATUS", "", `"type":"DIRECTORY"`},
		{"GET /a?op=GETFILESTATUS", "", `404 {"RemoteException":{"exception":"FileNotFoundException"`},
		{"PUT /a/b?op=MKDIRS&permission=700", "", `200 {"boolean":true}`},
		{"PUT /a/b/?op=mkdirs", "", `200 {"boolean":true}`},
		{"GET /a/b?op=GETFILESTATUS", "", `"permission":"700"`},
		{"PUT /a/b/x%20%25y?op=CREATE", "content", "201 "},
		{"PUT /a/b/x%20%25y?op=CREATE", "other", "FileAlreadyExistsException"},
		{"PUT /a/b/x%20%25y?op=CREATE&overwrite=true", "0123456789", "201 "},
		{"PUT /a/b/x%20%25y?op=SETPERMISSION&permission=600", "", "200 "},
		{"GET /a/b?op=LISTSTATUS", "", `"pathSuffix":"x %y","permission":"600"`},
		{"GET /a/b/x%20%25y?op=OPEN&offset=2&length=3", "", "200 234"},
		{"GET /a/b/x%20%25y?op=OPEN&offset=11", "", "past the end"},
		{"PUT /a/b/x%20%25y/z?op=MKDIRS", "", "is not a directory"},
		{"PUT /a/b?op=CREATE&overwrite=true", "", "FileAlreadyExistsException"},
		{"PUT /a/b?op=RENAME&destination=/a/b/c", "", `{"boolean":false}`},
		{"PUT /a/b?op=RENAME&destination=/", "", `{"boolean":true}`},
		{"GET /b/x%20%25y?op=OPEN", "", "200 0123456789"},
		{"GET /a?op=LISTSTATUS_BATCH", "", `"FileStatus":[]`},
		{"PUT /empty?op=CREATE", "", "201 "},
		{"GET /empty?op=GETFILESTATUS", "", `"length":0`},
		{"DELETE /b?op=DELETE", "", "PathIsNotEmptyDirectoryException"},
		{"DELETE /b?op=DELETE&recursive=true", "", `{"boolean":true}`},
		{"DELETE /b?op=DELETE&recursive=true", "", `200 {"boolean":false}`},
		{"PUT /a?op=SETPERMISSION&permission=9", "", "parameter permission"},
		{"PUT /a%00?op=MKDIRS", "", "not a valid path"},
		{"POST /empty?op=APPEND", "", `UnsupportedOperationException`},
		{"GET /a?op=DELETE", "", `operation GET \"DELETE\"`},
	}...)
}

func TestResolveFileReturnsTheOwnersContent(t *testing.T) {
	f := startCluster(t)
	f.createUser("ann").runSteps(step{"PUT /dir/file?op=CREATE", "content", "201 "})
	file := testutil.Must(webhdfs.ResolveFile(t.Context(), f.yarn.Server, "ann", "/dir/file"))
	testutil.AssertEqual(t, "the digest", string(file.Digest), fmt.Sprintf("%x", sha256.Sum256([]byte("content"))))
	f.createUser("ann").runSteps(step{
		"GET /dir/file?op=GETFILESTATUS", "",
		fmt.Sprintf(`"length":7,"modificationTime":%d`, file.ModificationTime.Std().UnixMilli()),
	})
	f.createUser("bob").runSteps(step{"GET /dir/file?op=OPEN", "", "404 "})
	_, err := webhdfs.ResolveFile(t.Context(), f.yarn.Server, "ann", "/dir")
	testutil.AssertError(t, err, "is a directory")
}

func TestLimitsApplyToStagedFiles(t *testing.T) {
	startCluster(t).createUser("ann").runSteps([]step{
		{"PUT /large?op=CREATE", strings.Repeat("a", 3<<20), "limit of 2M"},
		{"PUT /first?op=CREATE", strings.Repeat("a", 2<<20), "201 "},
		{"PUT /second?op=CREATE", strings.Repeat("b", 2<<20), "quota of 3M"},
		{"GET /second?op=GETFILESTATUS", "", "404 "},
		{"DELETE /first?op=DELETE", "", "true"},
		{"PUT /second?op=CREATE", strings.Repeat("b", 2<<20), "201 "},
	}...)
}

func TestOnlyAValidDelegationTokenIsAccepted(t *testing.T) {
	f := startCluster(t)
	const request = "GET /?op=GETHOMEDIRECTORY"
	const rejection = `403 {"RemoteException":{"exception":"AccessControlException"`
	ann := f.createUser("ann")
	wrongToken := token.Token{Identifier: ann.token.Identifier, Password: []byte("wrong")}
	session{f, wrongToken}.runSteps(step{request, "", rejection})
	ann.runSteps(step{request + "&delegation=%21", "", "invalid delegation token"}, step{request, "", "200 "})
	testutil.Must(f.cluster.Client.RevokeTokens(t.Context(), "ann"))
	ann.runSteps(step{request, "", rejection})
}

func TestAMasterIsConfinedToItsApplicationDirectory(t *testing.T) {
	f := startCluster(t)
	ann := f.createUser("ann")
	job := client.Job{As: "ann", Master: true, Command: []string{"sleep", "300"}}
	id := testutil.Must(f.cluster.Client.Submit(t.Context(), job)).ID
	testutil.WaitUntil(t, "the master runs", func() bool {
		return testutil.Must(f.cluster.Client.App(t.Context(), id)).State == client.Running
	})
	app := testutil.Must(messages.ParseAppID(string(id)))
	ownDirectory := "/staging/" + f.yarn.ID.FormatApplicationID(app)
	ann.runSteps(step{"PUT " + ownDirectory + "/file?op=CREATE", "own", "201 "},
		step{"PUT /secret?op=CREATE", "secret", "201 "})
	session{f, f.yarn.BuildMasterToken(app, 1, token.KindWebHDFS)}.runSteps([]step{
		{"GET /?op=GETHOMEDIRECTORY", "", "/user/ann"},
		{"GET /secret?op=GETFILESTATUS", "", "200 "},
		{"GET /secret?op=OPEN", "", "403 "},
		{"GET /staging?op=LISTSTATUS", "", "403 "},
		{"DELETE /staging?op=DELETE&recursive=true", "", "403 "},
		{"PUT " + ownDirectory + "0/file?op=CREATE", "", "403 "},
		{"PUT /secret?op=RENAME&destination=" + ownDirectory, "", "403 "},
		{"PUT " + ownDirectory + "/file?op=RENAME&destination=/moved", "", "403 "},
		{"GET " + ownDirectory + "/file?op=OPEN", "", "200 own"},
		{"DELETE " + ownDirectory + "?op=DELETE&recursive=true", "", "true"},
	}...)
}
