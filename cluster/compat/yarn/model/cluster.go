// Package model presents Heddle's jobs, queues and nodes in YARN's terms, for both the REST API and the RPC protocols.
// It is internal.
package model

import (
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// Cluster is the API of one term, with the queries that YARN's clients need.
type Cluster struct {
	*api.Server
	ID ClusterID
}

// NewCluster returns the Cluster that server serves.
func NewCluster(server *api.Server) Cluster {
	id, _ := strconv.ParseUint(server.Status().Cluster, 16, 32) // The server formats it as 32-bit hexadecimal.
	return Cluster{Server: server, ID: ClusterID(id)}
}

// BuildMasterToken returns the token of the master of one attempt, with an empty service. Tokens of all kinds have the
// same identifier and password.
func (c Cluster) BuildMasterToken(app messages.AppID, attempt messages.Attempt, kind token.Kind) token.Token {
	credential := c.DeriveMasterCredential(app, attempt)
	return token.Token{Identifier: []byte(credential.Identifier), Password: []byte(credential.Password), Kind: kind}
}
