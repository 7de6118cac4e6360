package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

//go:embed assets templates.html
var embeddedFiles embed.FS

const (
	// basePolicy is a content security policy that blocks all sources, and all conversions of strings to markup or code.
	basePolicy = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; trusted-types 'none'"
	pagePolicy = basePolicy + "; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
)

// contentTypes replaces the system's MIME table, which may map .js to an incorrect type.
var contentTypes = map[string]string{
	".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml",
}

// getTemplates parses the templates on first use, so that they add no startup time to other commands.
var getTemplates = sync.OnceValue(func() *template.Template {
	functions := template.FuncMap{"getAssetVersion": getAssetVersion}
	return template.Must(template.New("").Funcs(functions).ParseFS(embeddedFiles, "templates.html"))
})

// getAssetVersion returns a hash of all assets. It is part of their URLs, so that a browser can cache them.
var getAssetVersion = sync.OnceValue(func() string {
	hash := sha256.New()
	entries, _ := embeddedFiles.ReadDir("assets") // Reading embedded files cannot fail.
	for _, entry := range entries {
		data, _ := embeddedFiles.ReadFile("assets/" + entry.Name())
		fmt.Fprintf(hash, "%s %d %s", entry.Name(), len(data), data)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
})

func setSecurityHeaders(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Content-Security-Policy", pagePolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
}

func hashContent(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("file")
	data, err := embeddedFiles.ReadFile("assets/" + name)
	if err != nil {
		api.WriteError(w, messages.Fail(messages.CodeNotFound, "the web UI has no asset %.200q", name))
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	cacheControl := "no-store" // The page is from a server of another version.
	if r.PathValue("version") == getAssetVersion() {
		cacheControl = "private, max-age=31536000, immutable"
	}
	w.Header().Set("Cache-Control", cacheControl)
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
}

func serveIndexPage(w http.ResponseWriter, r *http.Request) {
	setSecurityHeaders(w)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	// ExecuteTemplate fails only if the browser has disconnected.
	_ = getTemplates().ExecuteTemplate(w, "index", api.GetCaller(r.Context()))
}

// noticePage is the only page for unauthenticated users. Its CSS is inline, because assets require authentication.
type noticePage struct {
	Problem string
	// SignIn adds sign-in instructions.
	SignIn        bool
	MayBeSignedIn bool
	IsUnknownPage bool
	Style         template.CSS
}

func writeNotice(w http.ResponseWriter, status int, n noticePage) {
	style, _ := embeddedFiles.ReadFile("assets/base.css") // Reading an embedded file cannot fail.
	n.Style = template.CSS(style)
	setSecurityHeaders(w)
	w.Header().Set("Content-Security-Policy", basePolicy+"; img-src data:; style-src 'sha256-"+hashContent(style)+"'")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = getTemplates().ExecuteTemplate(w, "notice", n)
}

func (p *UI) writeErrorPage(w http.ResponseWriter, r *http.Request, err error) {
	n := noticePage{Problem: err.Error(), SignIn: client.CodeOf(err) == client.CodeUnauthenticated}
	if n.SignIn && p.getCookieValue(r) == "" {
		n.Problem = "" // A request without a cookie is not an error.
	}
	writeNotice(w, api.GetHTTPStatus(err), n)
}

// serveUnknownPage redirects a path with a trailing slash to the path without it, and otherwise responds with 404.
func serveUnknownPage(w http.ResponseWriter, r *http.Request) {
	if localURL := formatLocalURL(r.URL); strings.HasSuffix(r.URL.EscapedPath(), "/") && localURL != r.URL.RequestURI() {
		http.Redirect(w, r, localURL, http.StatusSeeOther)
		return
	}
	writeNotice(w, http.StatusNotFound, noticePage{
		Problem: fmt.Sprintf("the web UI has no page %.200q", r.URL.Path), IsUnknownPage: true,
	})
}

// formatLocalURL returns the cleaned path and the query of address. The result cannot refer to another host. It keeps an
// escaped slash, which a trigger's OWNER/NAME contains.
func formatLocalURL(address *url.URL) string {
	return path.Clean("/"+address.EscapedPath()) + (&url.URL{RawQuery: address.RawQuery}).String()
}

func newJSONHandler[Response any](getResponse func(*http.Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := getResponse(r)
		if err != nil {
			api.WriteError(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value)
	}
}
