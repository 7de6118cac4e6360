package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	ownerStream = "HEDDLE_OWNER"
	maxReplicas = 5

	monitorTimeout  = 10 * time.Second
	electionTimeout = 30 * time.Second
	// electionPollInterval is the delay between attempts to use JetStream while it elects a leader.
	electionPollInterval = 500 * time.Millisecond
	// responseGracePeriod is the timeout for the next server's response, measured from the previous response.
	responseGracePeriod = 500 * time.Millisecond
)

// External configures an external NATS cluster that stores the journal.
type External struct {
	// URL is a comma-separated list of server URLs, which may include a user and password or a token.
	URL string
	// Creds and CA are the optional paths of a credentials file and a CA certificate.
	Creds, CA string
	// Monitors lists the endpoints that expose the server settings, which an ordinary account cannot read: each
	// server's http:// monitoring URL, or one nats:// URL with a user of the system account.
	Monitors []string
}

// Connect opens a connection for the Heddle cluster with the name cluster, after verifying that the servers meet
// minVersion and sync every write. replicas is the number of journal replicas that the servers can store.
func (e External) Connect(
	ctx context.Context, cluster string, options ...nats.Option,
) (conn *nats.Conn, replicas int, err error) {
	conn, err = e.ConnectUnverified(options...)
	if err != nil {
		return nil, 0, err
	}
	jetStreamServerCount, err := e.checkServers(ctx, conn)
	if err == nil {
		// Use the largest odd replica count that does not exceed jetStreamServerCount.
		replicas = min(maxReplicas, jetStreamServerCount-(jetStreamServerCount+1)%2)
		err = reserveAccount(ctx, conn, cluster, replicas)
	}
	if err != nil {
		conn.Close()
		return nil, 0, err
	}
	return conn, replicas, nil
}

// ConnectUnverified opens a further connection to servers that Connect has verified.
func (e External) ConnectUnverified(options ...nats.Option) (*nats.Conn, error) {
	options = append(options, nats.Name("heddle"), nats.MaxReconnects(-1),
		nats.ReconnectWait(250*time.Millisecond), nats.ReconnectBufSize(-1),
		nats.IgnoreAuthErrorAbort(), nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3))
	if e.Creds != "" {
		options = append(options, nats.UserCredentials(e.Creds))
	}
	conn, err := e.dial(e.URL, options...)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to --nats-url: %w; "+
			"check that NATS is running and that the credentials are valid", err)
	}
	return conn, nil
}

// reserveAccount records cluster as the owner of the NATS account, so that two Heddle clusters cannot share a journal.
func reserveAccount(ctx context.Context, conn *nats.Conn, cluster string, replicas int) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	for startTime := time.Now(); ; time.Sleep(electionPollInterval) {
		stream, err := js.Stream(ctx, ownerStream)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			stream, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: ownerStream, Description: cluster, MaxMsgs: 1, Replicas: replicas})
		}
		switch {
		case err == nil && stream.CachedInfo().Config.Description != cluster:
			return errors.New("the NATS account at --nats-url stores the journal of another Heddle cluster; " +
				"use a separate account for each cluster, or join that cluster with its --cluster file")
		case err == nil:
			return nil
		case ctx.Err() != nil || time.Since(startTime) > electionTimeout || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
			return fmt.Errorf("cannot use JetStream at --nats-url: %w; JetStream must be enabled for the account, "+
				"and a majority of the NATS servers must be running (all of them at the first start)", err)
		}
	}
}

func (e External) dial(address string, options ...nats.Option) (*nats.Conn, error) {
	if e.CA != "" {
		options = append(options, nats.RootCAs(e.CA))
	}
	conn, err := nats.Connect(address, options...)
	return conn, stripURL(err)
}

// stripURL removes the URL, which may contain a password, from err.
func stripURL(err error) error {
	if urlError, found := errors.AsType[*url.Error](err); found {
		return urlError.Err
	}
	return err
}

// checkServers verifies each server's version and sync setting, and returns the number of JetStream servers. It skips a
// server that is down: the first start requires all servers, and later starts must tolerate a failed server.
func (e External) checkServers(ctx context.Context, conn *nats.Conn) (int, error) {
	if err := checkVersion(conn.ConnectedServerName(), conn.ConnectedServerVersion()); err != nil {
		return 0, err
	}
	const hint = "set `sync_interval: always` in the jetstream block of every NATS server"
	if len(e.Monitors) == 0 {
		return 0, errors.New("cannot verify that the NATS server at --nats-url syncs every write, " +
			"without which a power failure loses accepted jobs; " + hint +
			", and pass --nats-monitor with each server's monitoring URL, such as http://nats1:8222, " +
			"or with a nats:// URL of the system account")
	}
	var servers []server.Varz
	var monitorErr error
	for _, monitor := range e.Monitors {
		readServerInfo := e.readSystemAccount
		if strings.HasPrefix(monitor, "http") {
			readServerInfo = readMonitoringPort
		}
		monitoredServers, err := readServerInfo(ctx, monitor)
		if err != nil {
			monitorErr = fmt.Errorf("cannot read the settings of NATS at --nats-monitor: %w", stripURL(err))
		}
		servers = append(servers, monitoredServers...)
	}
	serverIDs, jetStreamServerIDs, peerCount, memberCount := map[string]bool{}, map[string]bool{}, 0, 0
	for i := range servers {
		s := &servers[i]
		serverIDs[s.ID], peerCount = true, max(peerCount, s.Remotes)
		if s.JetStream.Config == nil {
			continue
		}
		if err := checkVersion(s.Name, s.Version); err != nil {
			return 0, err
		}
		// Meta.Size counts servers that are down, but with gateways it also counts the servers of other clusters.
		if s.JetStream.Meta != nil && s.Gateway.Name == "" {
			memberCount = max(memberCount, s.JetStream.Meta.Size)
		}
		jetStreamServerIDs[s.ID] = true
		if !s.JetStream.Config.SyncAlways {
			return 0, fmt.Errorf("NATS server %q does not sync every write, so a power failure would lose accepted jobs; %s",
				s.Name, hint)
		}
	}
	switch {
	case !serverIDs[conn.ConnectedServerId()] || len(serverIDs) <= peerCount:
		return 0, cmp.Or(monitorErr, errors.New("--nats-monitor does not list every server of the NATS cluster at --nats-url, "+
			"so their sync settings cannot be verified; pass it once for each server"))
	case len(jetStreamServerIDs) == 0:
		return 0, errors.New("JetStream is not enabled on the NATS server at --nats-url; enable it, and " + hint)
	}
	return max(len(jetStreamServerIDs), memberCount), nil
}

func readMonitoringPort(ctx context.Context, monitor string) ([]server.Varz, error) {
	ctx, cancel := context.WithTimeout(ctx, monitorTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(monitor, "/")+server.VarzPath, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	settings := make([]server.Varz, 1)
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&settings[0]); err != nil {
		return nil, fmt.Errorf("%s responded with %s and a body that is not NATS monitoring JSON", request.URL.Host, response.Status)
	}
	return settings, nil
}

func (e External) readSystemAccount(_ context.Context, monitor string) ([]server.Varz, error) {
	conn, err := e.dial(monitor)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	responses, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	if err := conn.PublishRequest("$SYS.REQ.SERVER.PING.VARZ", responses.Subject, nil); err != nil {
		return nil, err
	}
	var servers []server.Varz
	for timeout := monitorTimeout; ; timeout = responseGracePeriod {
		m, err := responses.NextMsg(timeout)
		if err != nil && servers == nil {
			return nil, fmt.Errorf("%w; the user in --nats-monitor must belong to the system account", err)
		}
		if err != nil {
			return servers, nil
		}
		servers = append(servers, server.Varz{})
		if err := json.Unmarshal(m.Data, &server.ServerAPIVarzResponse{Data: &servers[len(servers)-1]}); err != nil {
			return nil, err
		}
	}
}
