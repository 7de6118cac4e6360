package policy

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func newPreferences(names ...string) (preferences []messages.LocalityPreference) {
	for _, name := range names {
		preferences = append(preferences, messages.LocalityPreference{Name: name, ContainerCount: 1})
	}
	return preferences
}

func (f *fixture) addNodesByRack(capacity messages.Resources, racks map[messages.Rack][]messages.NodeName) {
	for rack, names := range racks {
		for _, name := range names {
			f.addNode(messages.NodeInfo{Name: name, Rack: rack, Capacity: capacity})
		}
	}
}

func TestV1SizesAreRoundedUp(t *testing.T) {
	settings := messages.AllocationSettings{Min: gibibytes(1), Step: gibibytes(1), Max: gibibytes(8)}
	for requestedSize, expectedSize := range map[messages.MiB]messages.MiB{512: 1024, 1500: 2048} {
		size, err := settings.Normalize(messages.Resources{Mem: requestedSize})
		testutil.AssertEqual(t, "the error", err, nil)
		testutil.AssertEqual(t, "the size", size.Mem, expectedSize)
	}
	if _, err := settings.Normalize(gibibytes(9)); err == nil {
		t.Error("an ask above the maximum was accepted")
	}
}

func TestV2StrictLocality(t *testing.T) {
	f := newFixture(t, "policy: fair")
	f.addNodesByRack(gibibytes(1), map[messages.Rack][]messages.NodeName{"r": {"n1", "n2"}})
	j := f.submitApp("default", "u", messages.Ask{
		ContainerCount: 1, Size: gibibytes(1), Hosts: newPreferences("n1"),
		Racks: []messages.LocalityPreference{{Name: "r", ContainerCount: 1, IsStrict: true}}, IsStrict: true,
	})
	for range 10 {
		f.advanceClock(time.Minute)
		f.sendHeartbeats("n2")
	}
	testutil.AssertEqual(t, "grants and reservations on n2", j.countRunningContainers()+len(j.report.Reservations), 0)
	f.sendHeartbeats("n1")
	assertElements(t, "the grants", j.levels, messages.OnHost)
}

func TestV3DelayByOpportunities(t *testing.T) {
	collectLevelsAfterMisses := func(host, rack float64, missCount int) (levels []messages.Locality) {
		f := newFixture(t, "", func(c *messages.Config) {
			c.Locality = messages.LocalitySettings{
				Mode: messages.LocalityByOpportunities, HostThreshold: host, RackThreshold: rack,
			}
		})
		f.addNodes(10, gibibytes(1))
		pendingAsk := f.submitApp("default", "u", messages.Ask{
			ContainerCount: 1, Size: gibibytes(1), Hosts: newPreferences("elsewhere"),
		}).getAsk(0)
		for range missCount + 1 {
			levels = append(levels, f.getAllowedLocality(pendingAsk))
			f.advanceLocalityDelay(pendingAsk, true)
		}
		return levels
	}
	const hostLocality, rackLocality, anyLocality = messages.OnHost, messages.OnRack, messages.Anywhere
	assertElements(t, "the levels", collectLevelsAfterMisses(0.5, 0.6, 13), hostLocality, hostLocality, hostLocality,
		hostLocality, hostLocality, hostLocality,
		rackLocality, rackLocality, rackLocality, rackLocality, rackLocality, rackLocality, rackLocality, anyLocality)
	assertElements(t, "the levels without thresholds", collectLevelsAfterMisses(-1, -1, 0), anyLocality)
}

func TestV4DelayByTime(t *testing.T) {
	f := newFixture(t, "locality: {mode: time, host: 5s, rack: 6s}")
	pendingAsk := f.submitApp("default", "u",
		messages.Ask{ContainerCount: 2, Size: gibibytes(1), Hosts: newPreferences("h")}).getAsk(0)
	f.advanceClock(time.Hour) // The delay starts at the first advanceLocalityDelay, not at submission.
	collectLevels := func(intervals ...time.Duration) (levels []messages.Locality) {
		for _, interval := range intervals {
			f.advanceClock(interval * time.Second)
			f.advanceLocalityDelay(pendingAsk, true)
			levels = append(levels, f.getAllowedLocality(pendingAsk))
		}
		return levels
	}
	assertElements(t, "the levels", collectLevels(0, 4, 2), messages.OnHost, messages.OnHost, messages.OnRack)
	f.resetLocalityDelay(pendingAsk, messages.OnHost)
	assertElements(t, "the levels after a local grant", collectLevels(6, 7), messages.OnRack, messages.Anywhere)
}

func submitLocalityApp(f *fixture) *testApp {
	return f.submitApp("default", "u", messages.Ask{
		ContainerCount: 3, Size: gibibytes(1), Hosts: newPreferences("h0", "h1"), Racks: newPreferences("r0", "r1"),
	})
}

func TestV5DelayByCount(t *testing.T) {
	f := newFixture(t, "", withCapacityDefaults)
	f.addNodesByRack(gibibytes(8), map[messages.Rack][]messages.NodeName{"r0": {"h0"}, "r1": {"h1"}, "r2": {"h2"}})
	j := submitLocalityApp(f)
	f.repeatHeartbeat("h2", 3)
	testutil.AssertEqual(t, "grants after three offers", j.countRunningContainers(), 0)
	f.sendHeartbeats("h2")
	testutil.AssertEqual(t, "missedOffers", j.getAsk(0).localityDelay.missedOffers, 4)
	f.sendHeartbeats("h0")
	assertElements(t, "the grants", j.levels, messages.Anywhere, messages.OnHost)
	testutil.AssertEqual(t, "missedOffers", j.getAsk(0).localityDelay.missedOffers, 0)
}

func TestV6RackDelayByCount(t *testing.T) {
	f := newFixture(t, "", withCapacityDefaults, func(c *messages.Config) {
		c.Locality.NodeDelay = 2
		c.Locality.RackExtraDelay = 1
	})
	f.addNodesByRack(gibibytes(8),
		map[messages.Rack][]messages.NodeName{"r0": {"h0", "h3"}, "r1": {"h1", "h4"}, "r2": {"h2"}})
	j := submitLocalityApp(f)
	f.repeatHeartbeat("h3", 2)
	testutil.AssertEqual(t, "grants after two offers", j.countRunningContainers(), 0)
	f.sendHeartbeats("h3")
	testutil.AssertEqual(t, "missedOffers", j.getAsk(0).localityDelay.missedOffers, 0)
	f.repeatHeartbeat("h2", 3)
	assertElements(t, "the grants", j.levels, messages.OnRack)
	f.sendHeartbeats("h2")
	assertElements(t, "the grants", j.levels, messages.OnRack, messages.Anywhere)
}

func TestLocalityRelaxesByLevelInEveryMode(t *testing.T) {
	for _, mode := range []messages.LocalityMode{
		messages.LocalityByTime, messages.LocalityByOpportunities, messages.LocalityByCapacity,
	} {
		f := newFixture(t, "", func(c *messages.Config) {
			c.Locality.Mode, c.Locality.HostThreshold, c.Locality.RackThreshold = mode, 1, 1
		})
		f.addNodesByRack(gibibytes(1),
			map[messages.Rack][]messages.NodeName{"near": {"host", "neighbour"}, "far": {"remote"}})
		j := f.submitApp("default", "u", messages.Ask{
			ContainerCount: 3, Size: gibibytes(1),
			Hosts: []messages.LocalityPreference{{Name: "host", ContainerCount: 3}}, ImplyRacks: true,
		})
		f.planUntilIdle()
		if mode == messages.LocalityByTime {
			assertElements(t, "the first grants", j.levels, messages.OnHost)
		}
		for range 20 {
			f.advanceClock(time.Second)
			f.planUntilIdle()
		}
		assertElements(t, string(mode)+": the grants", j.levels, messages.OnHost, messages.OnRack, messages.Anywhere)
	}
}

func TestLocalityDelayExpiresAfterResetByLocalGrant(t *testing.T) {
	f := newFixture(t, "locality: {host: 1s, rack: 1s}\nreservations: {mode: off}")
	f.addNodes(3, gibibytes(1))
	f.addNode(messages.NodeInfo{Name: "avoided", Capacity: gibibytes(1)})
	preferredBlocker := f.submitApp("default", "u").addRunningContainers("n0", 1, gibibytes(1))
	remoteBlocker := f.submitApp("default", "u").addRunningContainers("n1", 1, gibibytes(1))
	j := f.submitApp("default", "u")
	j.report.Info.AvoidedNodes = []messages.NodeName{"avoided"}
	j.setAsks(messages.Ask{ContainerCount: 3, Size: gibibytes(1),
		Hosts: []messages.LocalityPreference{{Name: "n0", ContainerCount: 3}}})
	runPastDelays := func() {
		for range 5 {
			f.planUntilIdle()
			f.advanceClock(2 * time.Second)
		}
	}
	runPastDelays()
	testutil.AssertEqual(t, "the running task count after the first locality delay", j.countRunningContainers(), 1)
	preferredBlocker.finish()
	remoteBlocker.finish()
	runPastDelays()
	testutil.AssertEqual(t, "the running task count", j.countRunningContainers(), 3)
}
