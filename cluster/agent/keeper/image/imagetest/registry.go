package imagetest

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// Interceptor handles a request in place of the registry, which it can reach through next.
type Interceptor func(writer http.ResponseWriter, request *http.Request, next http.Handler)

// Registry is go-containerregistry's registry, with token authentication and a request log.
type Registry struct {
	// Host is the address of the registry, for example "127.0.0.1:40000".
	Host    string
	Server  *httptest.Server
	storage http.Handler

	mu          sync.Mutex
	interceptor Interceptor
	requestLog  []string
	// loginsByRepository contains USER:PASSWORD for each private repository, and loginsByToken for each issued token.
	loginsByRepository, loginsByToken map[string]string
	// blobPaths contains the URL paths of the pushed blobs, because storage does not separate repositories.
	blobPaths map[string]bool
}

// StartRegistry starts a plain HTTP registry on loopback, which stops at the end of the test.
func StartRegistry(t testing.TB) *Registry { return startRegistry(t, (*httptest.Server).Start) }

// StartTLSRegistry is StartRegistry with HTTPS. Server.Certificate is valid for 127.0.0.1 and example.com.
func StartTLSRegistry(t testing.TB) *Registry { return startRegistry(t, (*httptest.Server).StartTLS) }

func startRegistry(t testing.TB, startServer func(*httptest.Server)) *Registry {
	logger := log.New(io.Discard, "", 0)
	r := &Registry{
		storage: registry.New(registry.Logger(logger)), loginsByRepository: map[string]string{},
		loginsByToken: map[string]string{}, blobPaths: map[string]bool{},
	}
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(r.handleRequest))
	r.Server.Config.ErrorLog = logger
	startServer(r.Server)
	r.Host = r.Server.Listener.Addr().String()
	t.Cleanup(func() {
		r.Server.CloseClientConnections()
		r.Server.Close()
	})
	return r
}

// Push stores image as name, which has the form REPOSITORY:TAG, and returns its reference. The request log omits it.
func (r *Registry) Push(name string, image Image) (reference string) {
	repository, tag, _ := strings.Cut(name, ":")
	prefix := "/v2/" + repository
	image.visitBlobs(func(blob Blob, isManifest bool) {
		if isManifest {
			r.storeBlob(http.MethodPut, prefix+"/manifests/"+blob.Digest.String(), blob)
			return
		}
		r.storeBlob(http.MethodPost, prefix+"/blobs/uploads/?digest="+blob.Digest.String(), blob)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.blobPaths[prefix+"/blobs/"+blob.Digest.String()] = true
	})
	r.storeBlob(http.MethodPut, prefix+"/manifests/"+tag, image.Blob)
	return r.Host + "/" + name
}

func (r *Registry) storeBlob(method, path string, blob Blob) {
	request, response := httptest.NewRequest(method, path, bytes.NewReader(blob.Content)), httptest.NewRecorder()
	request.Header.Set("Content-Type", string(blob.MediaType))
	r.storage.ServeHTTP(response, request)
	if response.Code != http.StatusCreated {
		panic(fmt.Sprintf("%s %s: HTTP %d %s", method, path, response.Code, response.Body))
	}
}

// RequireLogin makes repository private to one login. From then on every request needs a bearer token, which is issued
// anonymously for the other repositories.
func (r *Registry) RequireLogin(repository, user, password string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loginsByRepository[repository] = user + ":" + password
}

// RevokeTokens invalidates the issued tokens, as their expiry would.
func (r *Registry) RevokeTokens() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.loginsByToken)
}

// Intercept passes all later requests to interceptor, or ends the interception if it is nil.
func (r *Registry) Intercept(interceptor Interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interceptor = interceptor
}

// Corrupt makes the registry serve blob with one modified byte. It replaces the interceptor.
func (r *Registry) Corrupt(blob Blob) {
	content := bytes.Clone(blob.Content)
	content[len(content)/2] ^= 0xff
	r.Intercept(func(writer http.ResponseWriter, request *http.Request, next http.Handler) {
		if !strings.HasSuffix(request.URL.Path, blob.Digest.String()) {
			next.ServeHTTP(writer, request)
			return
		}
		writer.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = writer.Write(content) // The client reports a failure.
	})
}

// CountRequests returns the number of requests with method whose path contains substring, such as "/manifests/" or a
// digest.
func (r *Registry) CountRequests(method, substring string) (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.requestLog {
		if strings.HasPrefix(line, method+" ") && strings.Contains(line, substring) {
			count++
		}
	}
	return count
}

func (r *Registry) handleRequest(writer http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requestLog = append(r.requestLog, request.Method+" "+request.URL.Path)
	interceptor := r.interceptor
	r.mu.Unlock()
	if interceptor != nil {
		interceptor(writer, request, http.HandlerFunc(r.serveRequest))
		return
	}
	r.serveRequest(writer, request)
}

func (r *Registry) serveRequest(writer http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/token" {
		r.issueToken(writer, request)
		return
	}
	switch status := r.authorizeRequest(request); status {
	case http.StatusOK:
		r.storage.ServeHTTP(writer, request)
	case http.StatusUnauthorized:
		scheme, _, _ := strings.Cut(r.Server.URL, ":")
		writer.Header().
			Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="%s://%s/token",service="test"`, scheme, request.Host))
		http.Error(writer, `{"errors":[{"code":"UNAUTHORIZED"}]}`, status)
	default:
		http.Error(writer, `{"errors":[{"code":"BLOB_UNKNOWN"}]}`, status)
	}
}

// authorizeRequest returns the HTTP status of a rejection, or 200.
func (r *Registry) authorizeRequest(request *http.Request) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	repository, _, _ := strings.Cut(strings.TrimPrefix(request.URL.Path, "/v2/"), "/manifests/")
	repository, _, isBlob := strings.Cut(repository, "/blobs/")
	login, hasToken := r.loginsByToken[strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")]
	requiredLogin, isPrivate := r.loginsByRepository[repository]
	switch {
	case len(r.loginsByRepository) > 0 && !hasToken, isPrivate && login != requiredLogin:
		return http.StatusUnauthorized
	case isBlob && !r.blobPaths[request.URL.Path]:
		return http.StatusNotFound
	}
	return http.StatusOK
}

func (r *Registry) issueToken(writer http.ResponseWriter, request *http.Request) {
	user, password, _ := request.BasicAuth()
	token := rand.Text()
	r.mu.Lock()
	r.loginsByToken[token] = user + ":" + password
	r.mu.Unlock()
	fmt.Fprintf(writer, `{"token":%q}`, token)
}

// WriteDockerConfig writes the file that "docker login" would create in the directory home, with mode 0600, and returns
// its path.
func WriteDockerConfig(home, host, user, password string) (path string) {
	path = filepath.Join(home, ".docker", "config.json")
	login := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	testutil.Must(0, os.MkdirAll(filepath.Dir(path), 0o755))
	testutil.Must(0, os.WriteFile(path, fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, host, login), 0o600))
	return path
}
