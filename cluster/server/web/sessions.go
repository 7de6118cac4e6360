package web

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	signInPath      = "/sign-in"
	linkLifetime    = 15 * time.Minute
	sessionLifetime = 7 * 24 * time.Hour
	// pageHeader marks requests from the web UI. Another origin could send it only after a CORS preflight.
	pageHeader = "Heddle-Page"
	// The return cookie contains the URL that a signed-out browser requested, which is opened after sign-in.
	returnCookieSuffix   = "-return"
	returnCookieLifetime = time.Hour
	maxReturnURLBytes    = 2500
)

func (p *UI) createSignInLink(ctx context.Context, caller *api.Caller, _ *api.NoInput) (client.SignInLink, error) {
	expiryTime := time.Now().Add(linkLifetime).Truncate(time.Second).UTC()
	code, err := p.API.CreateSignInLink(ctx, caller, expiryTime)
	return client.SignInLink{Path: signInPath + "?code=" + code, Expires: expiryTime}, err
}

func (p *UI) signIn(w http.ResponseWriter, r *http.Request) {
	if err := p.checkOrigin(r); err != nil {
		p.writeErrorPage(w, r, err)
		return
	}
	code := r.URL.Query().Get("code")
	if code == "" || r.Method == http.MethodHead {
		writeNotice(w, http.StatusOK, noticePage{SignIn: true})
		return
	}
	secret, err := p.API.SignIn(r.Context(), code, time.Now().Add(sessionLifetime))
	if err != nil {
		writeNotice(w, api.GetHTTPStatus(err), noticePage{
			Problem: err.Error(), SignIn: true, MayBeSignedIn: p.getCookieValue(r) != "",
		})
		return
	}
	setSecurityHeaders(w)
	http.SetCookie(w, p.newSessionCookie(r, secret, int(sessionLifetime.Seconds())))
	http.Redirect(w, r, p.takeReturnURL(w, r), http.StatusSeeOther)
}

// rejectPageRequest responds with the error page. If the browser is signed out, it also sets the return cookie.
func (p *UI) rejectPageRequest(w http.ResponseWriter, r *http.Request, err error) {
	returnURL := formatLocalURL(r.URL)
	if client.CodeOf(err) == client.CodeUnauthenticated && len(returnURL) <= maxReturnURLBytes {
		encodedURL := base64.RawURLEncoding.EncodeToString([]byte(returnURL))
		http.SetCookie(w, p.newReturnCookie(r, encodedURL, int(returnCookieLifetime.Seconds())))
	}
	p.writeErrorPage(w, r, err)
}

// takeReturnURL deletes the return cookie and returns its URL, or that of the overview. It does not trust the cookie,
// which any port of the host can set.
func (p *UI) takeReturnURL(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(p.getCookieName() + returnCookieSuffix)
	if err != nil {
		return "/"
	}
	http.SetCookie(w, p.newReturnCookie(r, "", -1))
	urlBytes, decodeErr := base64.RawURLEncoding.DecodeString(cookie.Value)
	returnURL, parseErr := url.ParseRequestURI(string(urlBytes))
	if decodeErr != nil || parseErr != nil || !isPagePath(returnURL.Path) {
		return "/"
	}
	return formatLocalURL(returnURL)
}

// isPagePath reports whether the first segment of urlPath is that of a page.
func isPagePath(urlPath string) bool {
	section, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(urlPath), "/"), "/")
	return section == "" || slices.Contains(pagePaths, "/"+section)
}

func (p *UI) newReturnCookie(r *http.Request, value string, maxAgeSeconds int) *http.Cookie {
	cookie := p.newSessionCookie(r, value, maxAgeSeconds)
	cookie.Name, cookie.Path = cookie.Name+returnCookieSuffix, signInPath
	return cookie
}

func (p *UI) signOut(w http.ResponseWriter, r *http.Request) {
	if err := p.API.SignOut(r.Context(), api.GetCaller(r.Context())); err != nil {
		api.WriteError(w, err)
		return
	}
	http.SetCookie(w, p.newSessionCookie(r, "", -1))
	w.WriteHeader(http.StatusNoContent)
}

// getCookieName returns a name that includes the cluster ID, because all ports of one host share their cookies.
func (p *UI) getCookieName() string { return "heddle-" + p.API.Status().Cluster }

func (p *UI) newSessionCookie(r *http.Request, value string, maxAgeSeconds int) *http.Cookie {
	return &http.Cookie{
		Name: p.getCookieName(), Value: value, Path: "/", MaxAge: maxAgeSeconds, HttpOnly: true, Secure: r.TLS != nil,
		SameSite: http.SameSiteLaxMode,
	}
}

func (p *UI) getCookieValue(r *http.Request) string {
	if cookie, err := r.Cookie(p.getCookieName()); err == nil {
		return cookie.Value
	}
	return ""
}

func (p *UI) getSessionSecret(w http.ResponseWriter, r *http.Request) (string, error) {
	secret := p.getCookieValue(r)
	if secret == "" {
		return "", nil
	}
	setSecurityHeaders(w)
	return secret, p.checkOrigin(r)
}

// checkOrigin rejects DNS rebinding, and cross-site requests other than top-level navigation.
func (p *UI) checkOrigin(r *http.Request) error {
	if host := strings.ToLower((&url.URL{Host: r.Host}).Hostname()); !isSafeFromRebinding(host) && !p.IsClusterHost(host) {
		return messages.Fail(messages.CodeForbidden,
			"%.200q is not a host name of this cluster; use a server's IP address, "+
				"or a name that it advertises or has in its certificate", host)
	}
	site := r.Header.Get("Sec-Fetch-Site")
	isAllowed := site == "" || site == "same-origin" || r.Header.Get("Sec-Fetch-Dest") == "document"
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		isAllowed = r.Header.Get(pageHeader) != "" && http.NewCrossOriginProtection().Check(r) == nil
	}
	if !isAllowed {
		return messages.Fail(messages.CodeForbidden,
			"a browser session is valid only for requests from Heddle's web UI; other clients must send a token")
	}
	return nil
}

// isSafeFromRebinding reports whether a browser resolves host without a DNS query.
func isSafeFromRebinding(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || host == "localhost"
}
