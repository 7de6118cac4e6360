package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxChatTailRunes bounds the log tail in a chat message, which receivers truncate or split if it is long.
const maxChatTailRunes = 2000

func postWebhook(ctx context.Context, webhookURL string, tlsConfig *tls.Config, p *payload) error {
	p.Text = formatChatText(p)
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, webhookURL, bytes.NewReader(body))
	if err != nil {
		return describeTransportError(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "Heddle")
	request.Header.Set("Idempotency-Key", p.ID)
	// A redirect is not followed, because only the configuration selects where a log tail goes.
	httpClient := http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return describeTransportError(err)
	}
	defer response.Body.Close()
	return classifyResponse(response)
}

// describeTransportError returns the class of err. Its text is omitted, because it can contain the URL or its host.
func describeTransportError(err error) error {
	if _, isDNSError := errors.AsType[*net.DNSError](err); isDNSError {
		return errors.New("the webhook's host name cannot be resolved")
	}
	if _, isCertificateError := errors.AsType[*tls.CertificateVerificationError](err); isCertificateError {
		return errors.New("the webhook's TLS certificate is expired, for another host, or not signed by a trusted CA")
	}
	if systemErr, isSystemError := errors.AsType[*os.SyscallError](err); isSystemError {
		return fmt.Errorf("the connection to the webhook failed: %w", systemErr.Err)
	}
	return errors.New("the webhook's URL is invalid, or its server sent no valid HTTP response")
}

// classifyResponse omits the body and the status text from its error, because a server may echo the URL in them.
func classifyResponse(response *http.Response) error {
	status := response.StatusCode
	if status/100 == 2 {
		return nil
	}
	isTransient := status >= http.StatusInternalServerError || status == http.StatusRequestTimeout ||
		status == http.StatusTooEarly || status == http.StatusTooManyRequests
	return rejection{
		error:       fmt.Errorf("the webhook responded with HTTP %d %s", status, http.StatusText(status)),
		isPermanent: !isTransient, retryAfter: parseRetryAfter(response.Header.Get("Retry-After"), time.Now()),
	}
}

// parseRetryAfter parses a number of seconds or an HTTP date. It returns 0 for any other value.
func parseRetryAfter(headerValue string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(headerValue, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if retryTime, err := http.ParseTime(headerValue); err == nil {
		return max(0, retryTime.Sub(now))
	}
	return 0
}

// formatChatText returns the message that Slack and Mattermost display. All text from users is inside code spans and
// code blocks, where Markdown has no effect.
func formatChatText(p *payload) string {
	summary := p.formatSummary(func(name string) string { return "`" + escapeChatText(name) + "`" })
	details := p.formatFields()
	if tail := []rune(p.formatLogTail()); len(tail) > 0 {
		details += "\n" + string(tail[max(0, len(tail)-maxChatTailRunes):]) + "\n"
	}
	return summary + "\n```\n" + escapeChatText(details) + "```"
}

var getLinkPattern = messages.CompileLazily(`(?i)@|://|[a-z0-9]\.[a-z]{2}`)

// escapeChatText escapes Slack's three control characters, and replaces the backtick, which could end a code span.
// Receivers also detect mentions and links in plain text, so it breaks those with a word joiner, which is invisible.
func escapeChatText(text string) string {
	text = getLinkPattern().ReplaceAllStringFunc(text, func(match string) string {
		offset := strings.IndexAny(match, "@:.") + 1
		return match[:offset] + "\u2060" + match[offset:]
	})
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "\u02cb").Replace(text)
}
