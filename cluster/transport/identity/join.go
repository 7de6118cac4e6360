package identity

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	joinPrefix     = "heddle-join."
	maxTokenLength = 16 << 10

	// JoinPath accepts a JoinRequest authenticated by a join grant, and stores the node's key.
	JoinPath = "/v1/agent/join"
	// ConnectPath accepts a JoinRequest authenticated by the node's key.
	ConnectPath = "/v1/agent/connect"
	// ArtifactsPath, followed by a digest, returns an artifact's content from the query parameter "offset" on. It is
	// authenticated by the key of the node that the query parameter "node" names.
	ArtifactsPath = "/v1/agent/artifacts/"
)

// JoinRequest is the HTTP handshake that an agent sends before it connects to NATS. Only the active server accepts it.
type JoinRequest struct {
	Cluster string `json:"cluster"`
	Node    string `json:"node"`
	// Key is the node's credential. The agent generates it, so that a join can be retried after a lost response.
	Key string `json:"key,omitempty"`
}

// JoinResponse is the response to a JoinRequest.
type JoinResponse struct {
	// LeaderURL is the current URL of the active server. A standby sets only this field.
	LeaderURL string `json:"elsewhere,omitempty"`
	// NATSPort is the NATS port on the responding host.
	NATSPort int `json:"nats_port"`
	// Servers and CA are the cluster's current server URLs and CA certificate.
	Servers []string `json:"servers"`
	CA      string   `json:"ca"`
	// Version is the server's version.
	Version string `json:"version,omitempty"`
	// YARNRPCAddress is the HOST:PORT of the responding server's Hadoop RPC listener, or empty if it has none.
	YARNRPCAddress string `json:"yarn_rpc,omitempty"`
}

// JoinToken lets an agent locate a cluster, verify its certificate and authenticate to it.
type JoinToken struct {
	Cluster string   `json:"c"`
	Servers []string `json:"s"`
	// Pin is the SHA-256 of the servers' root certificate. It is empty if no private CA is in use.
	Pin   []byte `json:"p,omitempty"`
	Grant string `json:"g"`
}

// Pin returns the SHA-256 of the root certificate, or nil if the system roots verify the certificate.
func (c Credentials) Pin() []byte {
	if c.CA == "" {
		return nil
	}
	chain := c.GetCertificate().Certificate
	sum := sha256.Sum256(chain[len(chain)-1])
	return sum[:]
}

// SignGrant returns the signed part of a join token. The grant is not stored, and is valid only with the same salt,
// until expiryTime.
func (id *Identity) SignGrant(salt string, expiryTime time.Time) string {
	claim := strconv.FormatInt(expiryTime.UnixMilli(), 36)
	return claim + "." + id.DeriveSecret("join"+salt+" "+claim)
}

// CheckGrant returns an error if grant is not signed with salt, or has expired at now.
func (id *Identity) CheckGrant(grant, salt string, now time.Time) error {
	claim, _, _ := strings.Cut(grant, ".")
	millis, _ := strconv.ParseInt(claim, 36, 64)
	expiryTime := time.UnixMilli(millis)
	if !hmac.Equal([]byte(grant), []byte(id.SignGrant(salt, expiryTime))) {
		return errors.New("the join token is revoked, or was not issued by this cluster; create a new one with `heddle node token`")
	}
	if !now.Before(expiryTime) {
		return fmt.Errorf("the join token expired at %s; create a new one with `heddle node token`",
			expiryTime.UTC().Format(time.RFC3339))
	}
	return nil
}

// Encode returns the token in the form that `heddle node token` prints.
func (t JoinToken) Encode() string {
	data, _ := json.Marshal(t) // Marshalling strings and bytes cannot fail.
	return joinPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// ParseJoinToken is the inverse of Encode. Its error never includes tokenText, which may be a secret.
func ParseJoinToken(tokenText string) (JoinToken, error) {
	encodedToken, hasPrefix := strings.CutPrefix(strings.TrimSpace(tokenText), joinPrefix)
	if !hasPrefix || len(encodedToken) > maxTokenLength {
		return JoinToken{}, errors.New("the value is not a join token, which begins with " + joinPrefix + "; " +
			"create one with `heddle node token`")
	}
	var token JoinToken
	data, err := base64.RawURLEncoding.DecodeString(encodedToken)
	if err != nil || json.Unmarshal(data, &token) != nil || len(token.Servers) == 0 || token.Grant == "" {
		return JoinToken{}, errors.New("the join token is corrupt or truncated; copy the complete output of `heddle node token`")
	}
	return token, nil
}

// ErrNotPinned reports that a server's certificate chain does not contain the CA that the join token pins.
var ErrNotPinned = errors.New("the server's certificate is not signed by the join token's CA; the token may belong to another cluster")

// FetchCA returns, as PEM, the certificate that matches pin in the chain of the server at address.
func FetchCA(ctx context.Context, address string, pin []byte) (string, error) {
	// No data is sent on this connection, and later connections are verified against the certificate that matches pin.
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	for _, certificate := range conn.(*tls.Conn).ConnectionState().PeerCertificates {
		if sum := sha256.Sum256(certificate.Raw); bytes.Equal(sum[:], pin) {
			return encodeCertificatePEM(certificate.Raw), nil
		}
	}
	return "", fmt.Errorf("%s is not trusted: %w", address, ErrNotPinned)
}
