package auth

import (
	"cmp"
	"crypto/subtle"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// NodeCredentialStore stores the hash of each node's key, and the salts of the cluster's tokens.
type NodeCredentialStore struct {
	hashes map[messages.NodeName][]byte
	salts  *messages.Salts
}

// NewNodeCredentials returns an empty NodeCredentialStore.
func NewNodeCredentials(*actors.Cluster, messages.Address) actors.Actor {
	return &NodeCredentialStore{hashes: map[messages.NodeName][]byte{}}
}

// Apply adds or removes credentials.
func (m *NodeCredentialStore) Apply(record messages.Message) {
	switch record := record.(type) {
	case *messages.NodeCredentialList:
		for _, credential := range record.Credentials {
			m.hashes[credential.Name] = credential.KeyHash
		}
		m.salts = cmp.Or(record.Salts, m.salts)
	case *messages.RevokeNodeCredential:
		delete(m.hashes, record.Name)
	}
}

// ReadSalts replays the records of a NodeCredentialStore and returns its salts, or nil if none are set.
func ReadSalts(records []messages.Record) (*messages.Salts, error) {
	m := NodeCredentialStore{hashes: map[messages.NodeName][]byte{}}
	for _, record := range records {
		change, err := record.Decode()
		if err != nil {
			return nil, err
		}
		m.Apply(change)
	}
	return m.salts, nil
}

// Checkpoint returns all credentials and the salts.
func (m *NodeCredentialStore) Checkpoint() messages.Message {
	list := messages.NodeCredentialList{Salts: m.salts}
	for _, name := range actors.SortedKeys(m.hashes) {
		list.Credentials = append(list.Credentials, messages.NodeCredential{Name: name, KeyHash: m.hashes[name]})
	}
	return &list
}

// Step handles one message.
func (m *NodeCredentialStore) Step(input actors.Input, effects *actors.Effects) {
	switch request := input.Message.(type) {
	case *messages.AddNodeCredential:
		effects.Reply(input.Sender, m.addCredential(input.Now, request, effects))
	case *messages.VerifyNodeCredential:
		effects.Reply(input.Sender, m.verifyCredential(request.Credential))
	case *messages.RevokeNodeCredential:
		if _, exists := m.hashes[request.Name]; exists {
			effects.Record(m, request)
		}
		effects.Reply(input.Sender, nil)
	case *messages.SetSalts:
		if m.salts == nil || *m.salts != request.Salts {
			effects.Record(m, &messages.NodeCredentialList{Salts: &request.Salts})
			effects.EmitEvent(messages.Event{Time: input.Now, Kind: "token_revoked",
				RequestingUser: request.RequestingUser, Owner: request.RequestingUser,
				Message: request.RevocationDescription})
		}
		effects.Reply(input.Sender, nil)
	}
}

func (m *NodeCredentialStore) verifyCredential(credential messages.NodeCredential) error {
	hash, exists := m.hashes[credential.Name]
	if !exists {
		return messages.Fail(messages.CodeNotFound, "node %q was removed from the cluster", credential.Name)
	}
	if subtle.ConstantTimeCompare(hash, credential.KeyHash) == 0 {
		return messages.Fail(messages.CodeConflict, "another agent has joined as node %q", credential.Name)
	}
	return nil
}

func (m *NodeCredentialStore) addCredential(
	now messages.Time, request *messages.AddNodeCredential, effects *actors.Effects,
) error {
	name := request.Credential.Name
	if _, exists := m.hashes[name]; exists {
		if err := m.verifyCredential(request.Credential); err == nil || !request.ReplaceExisting {
			return err
		}
		effects.EmitEvent(messages.Event{Time: now, Kind: "node_rekeyed", Node: name,
			Message: "joined again; its former credential is revoked"})
	}
	effects.Record(m, &messages.NodeCredentialList{Credentials: []messages.NodeCredential{request.Credential}})
	return nil
}
