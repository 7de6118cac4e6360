package notify

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
	"github.com/heddle-scheduler/heddle/testkit/testutil/receivers"
)

const markup = "` <!channel> @here <https://a.example|b> [c](//d.example) & =?utf-8?q?x?= é"

func newMarkupPayload() *payload {
	return &payload{
		Event: client.Event{
			Time: time.Now(), Kind: "failed", App: "app-1", Owner: "ann", Name: markup + "\r\nBcc: bob@example.com",
			Tags: map[string]string{"team": markup}, Message: markup,
		},
		Task: new(messages.TaskIndex(0)), LogTail: "```\n" + markup + "\r\n.\r\n\x1b[31mlast\x00line\n", ID: "id1",
	}
}

func TestChatTextHasNoMentionOrLink(t *testing.T) {
	webhook := receivers.StartWebhook(t, nil)
	testutil.RequireNoError(t, postWebhook(t.Context(), webhook.URL, &tls.Config{}, newMarkupPayload()))
	post := webhook.ListItems()[0]
	for _, syntax := range []string{"<", ">", "@here", "://", "d.example", " & ", "\x1b"} {
		if strings.Contains(post.Text, syntax) {
			t.Errorf("the text contains %q: %s", syntax, post.Text)
		}
	}
	testutil.AssertEqual(t, "the backticks of two spans and one block", strings.Count(post.Text, "`"), 10)
	testutil.AssertContains(t, strings.ReplaceAll(post.Text, "\u2060", ""), "&lt;!channel&gt; @here", "last\uFFFDline")
	testutil.AssertEqual(t, "the structured tag", post.Tags["team"], markup)
}

func TestWebhookResponseSelectsRetry(t *testing.T) {
	for status, isPermanent := range map[int]bool{307: true, 400: true, 404: true, 410: true, 429: false, 503: false} {
		webhook := receivers.StartWebhook(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", "7")
			w.Header().Set("Location", r.URL.Path)
			http.Error(w, r.URL.Path, status)
		})
		err := postWebhook(t.Context(), webhook.URL, &tls.Config{}, newMarkupPayload())
		response, _ := errors.AsType[rejection](err)
		testutil.AssertEqual(t, "the result", fmt.Sprint(response.isPermanent, response.retryAfter, len(webhook.ListItems()), err),
			fmt.Sprintf("%t 7s 1 the webhook responded with HTTP %d %s", isPermanent, status, http.StatusText(status)))
	}
	now := time.Unix(1e9, 0).UTC()
	testutil.AssertEqual(t, "a date", parseRetryAfter(now.Add(time.Minute).Format(http.TimeFormat), now), time.Minute)
	testutil.AssertEqual(t, "a negative number", parseRetryAfter("-1", now), 0)
}

func TestWebhookTransportErrorOmitsURL(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	for _, webhookURL := range []string{server.URL + "/s3cret", server.URL + "/s3cret%zz"} {
		err := postWebhook(t.Context(), webhookURL, &tls.Config{}, newMarkupPayload())
		_, isRejection := errors.AsType[rejection](err)
		if err == nil || isRejection || strings.Contains(err.Error(), "s3cret") || strings.Contains(err.Error(), "127.0") {
			t.Errorf("the error is %v, expected a transient error without the URL", err)
		}
	}
}

func newMailChannel(server *receivers.MailServer, tlsMode messages.TLSMode) *messages.Channel {
	return &messages.Channel{CAFile: server.CAFile, SMTP: &messages.SMTPSettings{
		Address: server.Address, From: "Heddle <heddle@example.com>", TLSMode: tlsMode,
		Username: receivers.Username, Password: receivers.Password,
	}}
}

func sendMarkupMail(t *testing.T, channel *messages.Channel, recipient messages.MailAddress) error {
	return sendMail(t.Context(), channel.SMTP, testutil.Must(buildTLSConfig(channel)), recipient, newMarkupPayload())
}

func TestMailKeepsUserTextAsText(t *testing.T) {
	for _, tlsMode := range []messages.TLSMode{messages.TLSModeNone, messages.TLSModeStartTLS, messages.TLSModeImplicit} {
		server := receivers.StartMailServer(t, tlsMode)
		testutil.RequireNoError(t, sendMarkupMail(t, newMailChannel(server, tlsMode), "ann@example.com"))
		mail := server.ListItems()[0]
		testutil.AssertEqual(t, "encryption", mail.IsEncrypted, tlsMode != messages.TLSModeNone)
		testutil.AssertEqual(t, "the recipients", fmt.Sprint(mail.Recipients, mail.Header["Bcc"]), "[ann@example.com] []")
		testutil.AssertEqual(t, "the id", mail.Header.Get("Message-ID"), "<id1@example.com>")
		testutil.AssertContains(t, strings.ReplaceAll(mail.Subject, "\u2060", ""), "[Heddle] Job app-1 (", markup)
		testutil.AssertContains(t, mail.Body, "team="+markup, markup+"\n.\nlast\uFFFDline")
	}
}

func TestMailErrorSelectsRetry(t *testing.T) {
	server := receivers.StartMailServer(t, messages.TLSModeStartTLS)
	plainServer := receivers.StartMailServer(t, messages.TLSModeNone)
	for _, test := range []struct {
		recipient     messages.MailAddress
		change        func(*messages.Channel)
		expectedError string
		isPermanent   bool
	}{
		{"unknown@example.com", func(*messages.Channel) {}, "no such mailbox", true},
		{"full@example.com", func(*messages.Channel) {}, "the mailbox is full", false},
		{"ann@example.com", func(c *messages.Channel) { c.SMTP.Password = "s3cret-typo" }, "535", false},
		{"ann@example.com", func(c *messages.Channel) { c.SMTP.Username = "" }, "530", false},
		{"ann@example.com", func(c *messages.Channel) { c.CAFile = "" }, "certificate", false},
		{"ann@example.com", func(c *messages.Channel) { c.SMTP.Address = plainServer.Address }, "STARTTLS", false},
	} {
		channel := newMailChannel(server, messages.TLSModeStartTLS)
		test.change(channel)
		err := sendMarkupMail(t, channel, test.recipient)
		testutil.AssertError(t, err, test.expectedError)
		if response, _ := errors.AsType[rejection](err); response.isPermanent != test.isPermanent ||
			strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q is permanent: %t; expected %t, and no password", err, response.isPermanent, test.isPermanent)
		}
	}
	testutil.AssertEqual(t, "the accepted messages", len(server.ListItems())+len(plainServer.ListItems()), 0)
}
