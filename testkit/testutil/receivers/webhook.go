// Package receivers runs a webhook receiver and a mail server on loopback, for tests of notifications. It is internal.
package receivers

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// inbox collects what a receiver has got.
type inbox[Item any] struct {
	t     testing.TB
	mu    sync.Mutex
	items []Item
}

func (i *inbox[Item]) addItem(item Item) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.items = append(i.items, item)
}

// ListItems returns the items so far, in order of arrival.
func (i *inbox[Item]) ListItems() []Item {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.items)
}

// WaitForItems returns all items once there are at least count.
func (i *inbox[Item]) WaitForItems(count int) []Item {
	i.t.Helper()
	testutil.WaitUntil(i.t, "the notifications have arrived", func() bool { return len(i.ListItems()) >= count })
	return i.ListItems()
}

// Post is the body of one request to a Webhook.
type Post struct {
	client.Event
	ID       string `json:"id"`
	Text     string `json:"text"`
	LogTail  string `json:"log_tail"`
	ExitCode int    `json:"exit_code"`
}

// Webhook records each request, whatever its response.
type Webhook struct {
	inbox[Post]
	// URL has the path /hooks/s3cret-key.
	URL string
}

// StartWebhook starts a receiver that calls respond, unless that is nil, after it has recorded a request.
func StartWebhook(t testing.TB, respond http.HandlerFunc) *Webhook {
	webhook := &Webhook{inbox: inbox[Post]{t: t}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var post Post
		if json.NewDecoder(r.Body).Decode(&post) != nil || r.Header.Get("Content-Type") != "application/json" {
			http.Error(w, "invalid_payload", http.StatusBadRequest)
			return
		}
		webhook.addItem(post)
		if respond != nil {
			respond(w, r)
		}
	}))
	t.Cleanup(server.Close)
	webhook.URL = server.URL + "/hooks/s3cret-key"
	return webhook
}
