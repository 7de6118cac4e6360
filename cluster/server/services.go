package server

import (
	"context"
	"crypto/x509"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rest"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/webhdfs"
	"github.com/heddle-scheduler/heddle/cluster/server/metrics"
	"github.com/heddle-scheduler/heddle/cluster/server/notify"
	"github.com/heddle-scheduler/heddle/cluster/server/web"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

// service initializes a component at the start of each term, before any client is served, and may add routes to
// the term's API. It returns a function to run until the term's context is cancelled, or nil.
type service func(*Term) (run func(context.Context))

// services lists the components that run on the active server in addition to the actors and the API.
var services = []service{mountMetrics, mountYARNRoutes, mountYARNRPC, newNotifyService, mountWebUI, newCollectionService}

func mountMetrics(t *Term) func(context.Context) {
	metrics.Mount(metrics.Sources{API: t.API, Delays: t.Journal.CommitLatencies, Restarts: t.Restarts.Load})
	return nil
}

func mountYARNRoutes(t *Term) func(context.Context) {
	rest.Mount(t.API)
	webhdfs.Mount(t.API)
	return nil
}

func newNotifyService(t *Term) func(context.Context) {
	return func(ctx context.Context) {
		notify.Run(ctx, notify.Options{Ask: t.Ask, History: t.History, Output: t.API, Log: t.Log.Named("notify")})
	}
}

func mountWebUI(t *Term) func(context.Context) {
	usageFile := filepath.Join(t.server.options.DataDir, "use.json")
	ui := web.Mount(web.Options{
		API: t.API, IsClusterHost: t.server.isClusterHost, UsageFile: usageFile, Log: t.Log.Named("web"),
	})
	return ui.RecordUsage
}

// isClusterHost reports whether host is the name of one of the servers, or is in this server's certificate.
func (s *Server) isClusterHost(host string) bool {
	if slices.ContainsFunc(s.addresses.servers, func(server identity.Address) bool { return strings.EqualFold(server.Host, host) }) {
		return true
	}
	chain := s.credentials.GetCertificate().Certificate
	if len(chain) == 0 {
		return false
	}
	leaf, err := x509.ParseCertificate(chain[0])
	return err == nil && leaf.VerifyHostname(host) == nil
}
