// Package metrics serves the state of a cluster to Prometheus. It is internal.
//
// No state is kept between scrapes: each scrape queries the actors, so monitoring adds no cost to scheduling.
package metrics

import (
	"context"
	"maps"
	"net/http"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
)

// CertificateExpiryHeader is set on a scrape by the server that receives it, which may be a standby.
// Its value is the Unix time at which that server's certificate expires.
const CertificateExpiryHeader = "Heddle-Certificate-Expiry"

// Sources are the providers of the metric values.
type Sources struct {
	API      *api.Server
	Delays   func() journal.CommitLatencies
	Restarts func() uint64
	// Timeout bounds a scrape's wait for the actors. Zero selects 5 seconds, half of Prometheus's default scrape timeout.
	Timeout time.Duration
}

// Mount adds /metrics to the API.
func Mount(sources Sources) {
	sources.API.Mount(api.Route{
		Pattern: "GET /metrics", Access: api.Users,
	}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		registry := prometheus.NewRegistry()
		samples := sources.collectSamples(r.Context())
		if expiry, err := strconv.ParseInt(r.Header.Get(CertificateExpiryHeader), 10, 64); err == nil {
			samples.addSample(certificateExpiry, float64(expiry))
		}
		registry.MustRegister(samples)
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}))
}

// collectSamples omits the metrics of an unresponsive actor, so that the other metrics remain available in an outage.
func (s Sources) collectSamples(ctx context.Context) sampleList {
	if s.Timeout == 0 {
		s.Timeout = 5 * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	readers := map[string]func(context.Context, *sampleList) error{
		"jobs": s.collectJobs, "nodes": s.collectNodes, "queues": s.collectQueues,
		"planner": s.collectSchedulerCounters, "triggers": s.collectTriggers,
	}
	parts := make([]sampleList, len(readers)+1)
	var collectors sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(readers)) {
		collectors.Go(func() {
			err := readers[name](ctx, &parts[i])
			parts[i].addSample(sourceUp, boolToFloat(err == nil), name)
		})
	}
	s.collectServer(&parts[len(readers)])
	collectors.Wait()
	return slices.Concat(parts...)
}

func (s Sources) collectServer(samples *sampleList) {
	status, delays := s.API.Status(), s.Delays()
	samples.addSample(buildInfo, 1, status.Version)
	for _, server := range status.Servers {
		samples.addSample(leader, boolToFloat(server == status.Leader), server)
	}
	samples.addSample(epoch, float64(status.Epoch))
	samples.addSample(leaderStartTime, float64(status.Since.UnixMilli())/1000)
	samples.addSample(journalWritable, boolToFloat(s.API.Writable() == nil))
	samples.addHistogram(commitDelay, delays.Count, delays.Seconds, delays.Buckets)
	samples.addSample(commitInFlight, delays.InFlight.Seconds())
	samples.addSample(restarts, float64(s.Restarts()))
	memory := []runtimemetrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	runtimemetrics.Read(memory)
	samples.addSample(serverMemory, float64(memory[0].Value.Uint64()-memory[1].Value.Uint64()))
	samples.addSample(goroutines, float64(runtime.NumGoroutine()))
}

func boolToFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// sampleList is a prometheus.Collector of precomputed values.
type sampleList []prometheus.Metric

func (s sampleList) Describe(chan<- *prometheus.Desc) {}

func (s sampleList) Collect(output chan<- prometheus.Metric) {
	for _, sample := range s {
		output <- sample
	}
}

func (s *sampleList) addSample(m *metric, value float64, labels ...string) {
	kind := prometheus.GaugeValue
	if m.kind == counter {
		kind = prometheus.CounterValue
	}
	*s = append(*s, prometheus.MustNewConstMetric(m.getDescriptor(), kind, value, labels...))
}

func (s *sampleList) addHistogram(m *metric, count uint64, sum float64, buckets map[float64]uint64) {
	*s = append(*s, prometheus.MustNewConstHistogram(m.getDescriptor(), count, sum, buckets))
}
