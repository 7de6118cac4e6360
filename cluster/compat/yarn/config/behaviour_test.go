package config

import (
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func startImportedCluster(t *testing.T, file, site string) *testkit.Cluster {
	t.Helper()
	result, err := importText(file, site)
	testutil.RequireNoError(t, err)
	if result.CountDroppedSettings() > 0 {
		t.Errorf("settings were dropped: %v", result.Notes)
	}
	return testkit.New(t, testkit.Config(result.YAML))
}

// The imported threshold is 2 cores and 2 GiB, which on this node is a dominant share of 1/6.
func TestReservationThresholdFollowsQueuePolicy(t *testing.T) {
	for _, test := range []struct {
		policy, mem        string
		cores              float64
		expectsReservation bool
	}{
		{"fair", "6G", 1, true}, {"fifo", "6G", 1, true}, {"drf", "6G", 1, true},
		{"fair", "1G", 4, false}, {"drf", "1G", 4, true},
	} {
		c := startImportedCluster(t, buildAllocationsXML(`<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
			<queue name="q"><schedulingPolicy>`+test.policy+`</schedulingPolicy></queue>`), "")
		c.Add(testkit.Node("n").CPU(12).Mem("12G"))
		c.Submit(testkit.Job("small").Queue("q").Tasks(10))
		c.Submit(testkit.Job("large").Queue("q").CPU(test.cores).Mem(test.mem))
		if hasReservation := c.Queue("root.q").ReservationCount > 0; hasReservation != test.expectsReservation {
			t.Errorf("%+v: reserves is %t", test, hasReservation)
		}
	}
}

func TestMasterPreemptionIsImportedForEachQueue(t *testing.T) {
	file := buildAllocationsXML(`<queue name="safe"/><queue name="exposed"/>
		<queue name="owed"><minResources>4096 mb, 4 vcores</minResources><minSharePreemptionTimeout>1</minSharePreemptionTimeout></queue>`)
	for _, settings := range [][]string{
		{fairPrefix + "am.preemption.root.safe=false"},
		{fairPrefix + "am.preemption=false", fairPrefix + "am.preemption.root.exposed=true"},
	} {
		c := startImportedCluster(t, file, buildHadoopXML(append(settings, fairPrefix+"preemption=true")...))
		c.Add(testkit.Node("n").CPU(4).Mem("4G"))
		protectedApp := c.Submit(testkit.Job("safe").Queue("safe").Master())
		unprotectedApp := c.Submit(testkit.Job("exposed").Queue("exposed").Master())
		c.Submit(testkit.Job("owed").Queue("owed").Tasks(4))
		c.Advance(2 * time.Minute)
		if len(protectedApp.Running()) != 1 || len(unprotectedApp.Running()) != 0 {
			t.Errorf("%v: %d protected and %d unprotected masters run, expected 1 and 0",
				settings, len(protectedApp.Running()), len(unprotectedApp.Running()))
		}
		if summary := unprotectedApp.Summary(); summary.MasterPreemptionCount != 1 ||
			summary.PreemptedSize.Mem != messages.GiB {
			t.Errorf("the summary has %d master preemptions of %s, expected 1 of 1G", summary.MasterPreemptionCount,
				summary.PreemptedSize)
		}
	}
}

func TestFirstMatchingMappingIsFinal(t *testing.T) {
	const mappings = ".queue-mappings=u:%user:%user,g:data:etl"
	const jsonMappings = `.mapping-rule-json={"rules": [
		{"type": "user", "matches": "*", "policy": "user", "fallbackResult": "placeDefault"},
		{"type": "group", "matches": "data", "policy": "custom", "customPlacement": "etl"}]}`
	for _, test := range []struct {
		file     string
		user     messages.UserName
		expected string
	}{
		{buildHadoopXML(".root.queues=default,etl,ann", mappings), "ann", "root.ann"},
		{buildHadoopXML(".root.queues=default,etl,ann", mappings), "bob", "root.default"},
		{buildHadoopXML(".root.queues=etl,ann", mappings), "bob", "reject"},
		{buildHadoopXML(".root.queues=etl,ann", ".mapping-rule-format=json", jsonMappings), "bob", "reject"},
	} {
		app, err := startImportedCluster(t, test.file, "").TrySubmit(testkit.Job("job").User(test.user, "data"))
		var actual string
		if err != nil {
			actual = err.Error()
		} else {
			actual = string(app.Summary().Queue)
		}
		if !strings.Contains(actual, test.expected) {
			t.Errorf("the job of %s resulted in %q, expected %q, from\n%s", test.user, actual, test.expected, test.file)
		}
	}
}
