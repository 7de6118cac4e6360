package auth

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// MaxSessionsPerUser bounds one user's browser sessions and sign-in links. At the limit, a new entry evicts the entry
// that expires first.
const MaxSessionsPerUser = 100

// BrowserSessionStore stores browser sessions and sign-in links. The store is durable, so a link remains single-use
// across failovers.
type BrowserSessionStore struct{ sessionsByHash map[string]messages.SignIn }

// NewBrowserSessions returns an empty BrowserSessionStore.
func NewBrowserSessions(*actors.Cluster, messages.Address) actors.Actor {
	return &BrowserSessionStore{sessionsByHash: map[string]messages.SignIn{}}
}

// Apply adds or removes browser sessions and sign-in links.
func (b *BrowserSessionStore) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.SignIns:
		for _, session := range m.Entries {
			b.sessionsByHash[session.Hash] = session
		}
	case *messages.EndSignIn:
		delete(b.sessionsByHash, m.Hash)
	}
}

// Checkpoint returns all browser sessions and sign-in links.
func (b *BrowserSessionStore) Checkpoint() messages.Message {
	return &messages.SignIns{Entries: b.listSessionsByExpiry()}
}

// Step handles one message.
func (b *BrowserSessionStore) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.SignIn:
		b.addSession(input.Now, *m, effects)
		effects.Reply(input.Sender, nil)
	case *messages.UseSignInLink:
		b.redeemLink(input.Now, m, effects)
		effects.Send(input.Sender, b.findSession(input.Now, m.Hash))
	case *messages.FindSignIn:
		effects.Send(input.Sender, b.findSession(input.Now, m.Hash))
	case *messages.EndSignIn:
		effects.Record(b, m)
		effects.Reply(input.Sender, nil)
	}
}

func (b *BrowserSessionStore) findSession(now messages.Time, hash string) messages.Message {
	if session := b.sessionsByHash[hash]; !session.IsLink && now < session.ExpiryTime {
		return &session
	}
	return messages.Fail(messages.CodeNotFound,
		"the browser session or sign-in link is unknown or has expired; request a new sign-in link")
}

func (b *BrowserSessionStore) redeemLink(now messages.Time, m *messages.UseSignInLink, effects *actors.Effects) {
	session := b.sessionsByHash[m.LinkHash]
	if !session.IsLink || now >= session.ExpiryTime {
		return
	}
	effects.Record(b, &messages.EndSignIn{Hash: m.LinkHash})
	session.IsLink, session.Hash, session.ExpiryTime = false, m.Hash, m.ExpiryTime
	b.addSession(now, session, effects)
	effects.EmitEvent(messages.Event{Time: now, Kind: "signed_in", RequestingUser: session.User, Owner: session.User,
		Message: "to the web pages"})
}

func (b *BrowserSessionStore) addSession(now messages.Time, newSession messages.SignIn, effects *actors.Effects) {
	retainedCount := 0
	for _, session := range slices.Backward(b.listSessionsByExpiry()) {
		isSameUser := session.User == newSession.User
		if isSameUser {
			retainedCount++
		}
		if now >= session.ExpiryTime || isSameUser && retainedCount >= MaxSessionsPerUser {
			effects.Record(b, &messages.EndSignIn{Hash: session.Hash})
		}
	}
	effects.Record(b, &messages.SignIns{Entries: []messages.SignIn{newSession}})
}

func (b *BrowserSessionStore) listSessionsByExpiry() []messages.SignIn {
	return slices.SortedFunc(maps.Values(b.sessionsByHash), func(x, y messages.SignIn) int {
		return cmp.Or(cmp.Compare(x.ExpiryTime, y.ExpiryTime), cmp.Compare(x.Hash, y.Hash))
	})
}
