package env

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
)

// homeDirectoryParent contains the user's home directory in the staging file system.
const homeDirectoryParent = "/user"

// cluster contains the connection settings that a Hadoop client needs.
type cluster struct {
	// servers lists only the servers that have Hadoop RPC.
	servers    []client.ServerStatus
	usesTLS    bool
	credential client.YARNToken
}

func queryCluster(ctx context.Context, c *client.Client, notify func(string)) (*cluster, error) {
	credential, err := c.CreateYARNToken(ctx)
	if err != nil {
		return nil, err
	}
	servers, err := c.Servers(ctx)
	if err != nil {
		return nil, err
	}
	target := &cluster{usesTLS: strings.HasPrefix(c.Context().Servers[0], "https://"), credential: credential}
	for _, server := range servers {
		if server.YARNRPCAddress == "" {
			notify(fmt.Sprintf("warning: server %s is unreachable or has no --yarn-rpc, "+
				"so jobs cannot fail over to it; run this command again once it serves Hadoop RPC", server.Address))
			continue
		}
		target.servers = append(target.servers, server)
	}
	if len(target.servers) == 0 {
		return nil, errors.New("no server has Hadoop RPC; start every server with --yarn-rpc HOST:PORT")
	}
	return target, nil
}

func (c *cluster) getHTTPScheme() string {
	if c.usesTLS {
		return "https"
	}
	return "http"
}

func (c *cluster) getStagingScheme() string {
	if c.usesTLS {
		return "swebhdfs"
	}
	return "webhdfs"
}

// formatStagingURL does not escape path, because Hadoop's Path does.
func (c *cluster) formatStagingURL(path string) string {
	return c.getStagingScheme() + "://" + nameService + path
}

func (c *cluster) buildToken(kind token.Kind, service string) token.Token {
	return token.Token{
		Identifier: []byte(c.credential.Identifier), Password: []byte(c.credential.Password),
		Kind: kind, Service: service,
	}
}

func (c *cluster) buildStagingToken() token.Token {
	kind := token.KindWebHDFS
	if c.usesTLS {
		kind = token.KindSWebHDFS
	}
	return c.buildToken(kind, "ha-"+c.getStagingScheme()+":"+nameService)
}

// buildCredentials returns the content of the token file. A client selects the token whose service contains the
// server's IP address and port, or its name and port if hadoop.security.token.service.use_ip is false, so the service
// lists both.
func (c *cluster) buildCredentials(ctx context.Context) (token.Credentials, error) {
	var services []string
	for _, server := range c.servers {
		host, port, err := net.SplitHostPort(server.YARNRPCAddress)
		if err != nil {
			return token.Credentials{}, err
		}
		addresses, err := net.DefaultResolver.LookupHost(ctx, host)
		if err != nil {
			return token.Credentials{}, fmt.Errorf("cannot resolve the Hadoop RPC address %s: %w; "+
				"start the server with an --advertise that this machine resolves", server.YARNRPCAddress, err)
		}
		for _, address := range append(addresses, strings.ToLower(host)) {
			services = append(services, address+":"+port)
		}
	}
	slices.Sort(services)
	clientToken := c.buildToken(token.KindClient, strings.Join(slices.Compact(services), ","))
	stagingToken := c.buildStagingToken()
	return token.Credentials{
		Tokens: map[string]token.Token{clientToken.Service: clientToken, stagingToken.Service: stagingToken},
	}, nil
}
