package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/actors/nodelink"
	"github.com/heddle-scheduler/heddle/cluster/agent/relay"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

// membership is the agent's persistent state. Its JSON keys are a stored format.
type membership struct {
	Name messages.NodeName `json:"name"`
	Key  string            `json:"key"`
	// Cluster is empty until the node has joined.
	Cluster string   `json:"cluster"`
	Servers []string `json:"servers"`
	CA      string   `json:"ca"`
	// TokenHash is the SHA-256 hash of the last join token used. That token is not reused, so that a removed node does
	// not rejoin when its service restarts.
	TokenHash   string      `json:"token"`
	Description Description `json:"description"`
	// LastYARNPort is the port that the relay last used. Running masters know the node by it.
	LastYARNPort relay.Port `json:"last_yarn_port,omitempty"`
}

func getMembershipPath(dir string) string { return filepath.Join(dir, "node.json") }

// loadMembership loads the stored membership and applies the overrides in options.
func loadMembership(options Options) (membership, error) {
	m, err := datadir.Load[membership](getMembershipPath(options.DataDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return m, fmt.Errorf("%w; pass a --data-dir that this account can access, or an empty one with --join", err)
	}
	switch {
	case m.Cluster == "" && options.Join == nil:
		return m, fmt.Errorf("no node has joined from the data directory %s; "+
			"pass --join with the token that `heddle node token` prints",
			options.DataDir)
	case m.Cluster == "":
		host, _ := os.Hostname() // An empty name fails validation later.
		m.Name = cmp.Or(options.Name, messages.NodeName(host))
	case options.Name != "" && options.Name != m.Name:
		return m, fmt.Errorf("%s belongs to node %q; pass a different --data-dir for node %q",
			options.DataDir, m.Name, options.Name)
	}
	storedDescription := m.Description
	switch {
	case options.Description != nil:
		m.Description = *options.Description
	case options.Join != nil:
		m.Description = Description{}
	}
	if m.Cluster != "" {
		m.warnOfChanges(storedDescription, options.Log)
	}
	return m, nil
}

// warnOfChanges logs how m.Description differs from storedDescription, since an omitted flag reverts to its default.
func (m *membership) warnOfChanges(storedDescription Description, log hclog.Logger) {
	oldSettings, oldErr := storedDescription.Settings(m.Name, "")
	newSettings, newErr := m.Description.Settings(m.Name, "")
	changes := nodelink.DescribeInfoChanges(&oldSettings.Info, &newSettings.Info)
	if changes != "" && oldErr == nil && newErr == nil {
		log.Warn("the node's settings differ from those of its previous start; to keep those, pass all their flags again",
			"changes", changes)
	}
}

func (m *membership) save(dir string) error {
	if err := datadir.Save(getMembershipPath(dir), m); err != nil {
		return fmt.Errorf("cannot store the node's credential: %w", err)
	}
	return nil
}

// join exchanges token for a node key, unless the stored key is still valid.
func (m *membership) join(ctx context.Context, token identity.JoinToken, dir string, log hclog.Logger) error {
	sum := sha256.Sum256([]byte(token.Encode()))
	tokenHash := hex.EncodeToString(sum[:])
	if tokenHash == m.TokenHash {
		return nil
	}
	serverDiscovery := discovery{
		servers: token.Servers, caFingerprint: token.Pin, isJoining: true, log: log,
		request: identity.JoinRequest{Cluster: token.Cluster, Node: string(m.Name)},
	}
	var response handshakeResponse
	var err error
	if m.Key != "" {
		response, err = serverDiscovery.findActiveServer(ctx, identity.ConnectPath, m.Key)
	}
	if m.Key == "" || client.CodeOf(err) == client.CodeForbidden {
		// The key is stored before it is sent to the server, so that a crash cannot lose it.
		oldMembership := *m
		m.Key = rand.Text()
		if err := m.save(dir); err != nil {
			return err
		}
		serverDiscovery.request.Key = m.Key
		response, err = serverDiscovery.findActiveServer(ctx, identity.JoinPath, token.Grant)
		if err != nil && oldMembership.Cluster != "" {
			// Restore the previous key, so that a token for another cluster does not end the existing membership.
			err = errors.Join(err, oldMembership.save(dir))
		}
	}
	if err != nil {
		return err
	}
	m.Cluster, m.TokenHash = token.Cluster, tokenHash
	m.applyResponse(response)
	return nil
}

// applyResponse stores the server list and CA certificate of a response. It adds the URL that responded, which the
// server's own list may lack.
func (m *membership) applyResponse(response handshakeResponse) {
	m.Servers, m.CA = response.Servers, response.CA
	if !slices.Contains(m.Servers, response.serverURL.String()) {
		m.Servers = append(m.Servers, response.serverURL.String())
	}
}
