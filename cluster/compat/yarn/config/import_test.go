package config

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildHadoopXML formats KEY=VALUE lines as a Hadoop configuration, with one property per line from line 2. A key that
// starts with a dot is prefixed with capacityPrefix.
func buildHadoopXML(lines ...string) string {
	configXML := "<configuration>\n"
	for _, line := range lines {
		name, value, _ := strings.Cut(line, "=")
		if strings.HasPrefix(name, ".") {
			name = capacityPrefix + name[1:]
		}
		configXML += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", name, value)
	}
	return configXML + "</configuration>"
}

func buildAllocationsXML(innerXML string) string {
	return "<allocations>" + innerXML + "</allocations>"
}

func importText(sourceText, site string) (*Result, error) {
	file := File{"scheduler.xml", strings.NewReader(sourceText)}
	if site == "" {
		return Import(file, nil)
	}
	return Import(file, &File{"site.xml", strings.NewReader(site)})
}

func parseConfig(t testing.TB, configYAML string) *messages.Config {
	t.Helper()
	parsedConfig, err := config.Parse(configYAML)
	if err != nil {
		t.Fatalf("%v\n%s", err, configYAML)
	}
	return parsedConfig
}

// fairDefaults and capacityDefaults are YARN's defaults as YAML, with one top-level key per line.
var (
	fairDefaults = []string{
		"allocation: {min: {cpu: 1, mem: 1G}, step: {cpu: 1, mem: 1G}, max: {cpu: 4, mem: 8G}}",
		"locality: {mode: opportunities}", "reservations: {min_size: {cpu: 2, mem: 2G}}",
		"preemption: {enabled: false, utilization_threshold: 0.8, recheck: 10s}",
		"policy: fair", "ignore_priority: true", "min_timeout: never",
	}
	capacityDefaults = []string{
		fairDefaults[0], "calculator: memory", "locality: {mode: capacity}", "reservations: {mode: capacity}",
		"preemption: {enabled: false, mode: ideal, interval: 3s}", "max_priority: 0",
		"policy: capacity", "user_limit: {min_percent: 100, factor: 1}", "master_share: 0.1",
	}
)

const (
	onlySpecified = `<queuePlacementPolicy><rule name="specified" create="false"/></queuePlacementPolicy>`
	noAppLimit    = ".maximum-applications=2147483647"
)

var conversionCases = []struct {
	name, file, site string
	// expected is the YAML without the keys that have YARN's defaults.
	expected        string
	droppedSettings []string
}{
	{
		name: "an empty allocation file gives each user a queue", file: "<allocations/>",
		expected: `rules: [{kind: specified, create: true}, {queue: "root.{user}", create: true}]` + "\ntemplate: {}",
	},
	{name: "a file with no queue that creates none", file: buildAllocationsXML(onlySpecified), expected: "rules: [specified]"},
	{
		name: "every resource amount syntax",
		file: buildAllocationsXML(onlySpecified + `
			<queue name="a"><minResources>2 VCores,1024MB</minResources><maxResources>50%</maxResources></queue>
			<queue name="b"><maxResources>25.5% memory, 100% cpu</maxResources></queue>
			<queue name="c"><minResources>memory-mb=2048, yarn.io/gpu=1</minResources><maxResources>vcores=10%, memory-mb=20%</maxResources></queue>
			<queue name="d"><minResources>4096 mb, 0 vcores</minResources><maxResources>1024.9 mb, 2147483647 vcores</maxResources></queue>
			<queue name="e"><maxResources>1024 mb, 0 vcores, 2.0 disks</maxResources></queue>
			<queue name="f"><maxResources>0 mb, 0 vcores</maxResources></queue>`),
		expected: `rules: [specified]
queues:
- {name: a, min: {cpu: 2, mem: 1G}, max: 50% of cluster}
- {name: b, max: {mem: 25.5% of cluster}}
- {name: c, min: {mem: 2G, gpu: 1}, max: {cpu: 10% of cluster, mem: 20% of cluster}}
- {name: d, min: {mem: 4G}, max: {mem: 4G}}
- {name: e, max: {mem: 1G}}
- {name: f, max: {mem: 0M, cpu: 0}}`,
		droppedSettings: []string{"maxResources", "maxResources"},
	},
	{
		name: "defaults apply to each queue, and only preemption is inherited",
		file: buildAllocationsXML(onlySpecified + `
			<defaultQueueSchedulingPolicy>DRF</defaultQueueSchedulingPolicy><queueMaxAppsDefault>7</queueMaxAppsDefault>
			<queueMaxAMShareDefault>-1.0f</queueMaxAMShareDefault><defaultMinSharePreemptionTimeout>30</defaultMinSharePreemptionTimeout>
			<userMaxAppsDefault>3</userMaxAppsDefault><user name="a.b"><maxRunningApps>9</maxRunningApps></user>
			<pool name=" p "><maxRunningApps>2</maxRunningApps><allowPreemptionFrom>false</allowPreemptionFrom>
				<fairSharePreemptionTimeout>60</fairSharePreemptionTimeout><fairSharePreemptionThreshold>7</fairSharePreemptionThreshold>
				<queue name="x"><allowPreemptionFrom>true</allowPreemptionFrom><weight>1</weight><weight>2.5</weight></queue>
				<queue name="y"><schedulingPolicy>fifo</schedulingPolicy><maxAMShare>0.2</maxAMShare></queue>
			</pool>
			<queue name="p"><queue name="z" type="parent"><schedulingPolicy>fifo</schedulingPolicy></queue></queue>`),
		expected: `rules: [specified]
policy: drf
max_running_apps: 7
master_share: unlimited
min_timeout: 30s
user_max_running_apps: 3
users: {a.b: {max_running_apps: 9}}
queues:
- {name: p, max_running_apps: 2, preemptible: false, share_timeout: 1m, share_threshold: 1, queues: [
    {name: x, weight: 2.5, max_running_apps: 7}, {name: y, policy: fifo, master_share: 0.2, max_running_apps: 7},
    {name: z, parent: true, max_running_apps: 7}]}`,
		droppedSettings: []string{"weight", "schedulingPolicy"},
	},
	{
		name: "ACLs, in which a space separates users from groups",
		file: buildAllocationsXML(onlySpecified + `<queue name="root"><aclSubmitApps> </aclSubmitApps><aclAdministerApps> ops</aclAdministerApps>
			<queue name="a"><aclSubmitApps>ann,bob,host$ data, ml</aclSubmitApps></queue>
<queue name="b"><aclSubmitApps>*</aclSubmitApps></queue><queue name="c"/></queue>`),
		site: buildHadoopXML("yarn.admin.acl=yarn", "yarn.acl.enable=true"),
		expected: `rules: [specified]
administer: [yarn, "@ops"]
queues: [{name: a, submit: [ann, bob, "@data", "@ml"]}, b, {name: c, submit: []}]`,
		droppedSettings: []string{"aclSubmitApps"},
	},
	{
		name: "placement rules",
		file: buildAllocationsXML(`<queue name="teams" type="parent"><maxChildResources>2048 mb, 2 vcores</maxChildResources></queue>
			<queue name="leaf"/>
			<queuePlacementPolicy>
				<rule name="user" create="false"/><rule name="secondaryGroupExistingQueue"/>
				<rule name="nestedUserQueue"><rule name="primaryGroup" create="false"/></rule>
				<rule name="nestedUserQueue"><rule name="default" queue="leaf"/></rule>
				<rule name="nestedUserQueue"><rule name="specified"/></rule>
				<rule name="default" queue="teams.rest"/><rule name="default"/><reject/>
			</queuePlacementPolicy>`),
		expected: `rules: [{queue: "root.{user}"}, {queue: "root.{secondary_group}"}, {queue: "root.{primary_group}.{user}", create: true},
  {queue: root.teams.rest, create: true}, {queue: root.default}, reject]
queues: [{name: teams, template: {max: {cpu: 2, mem: 2G}}}, leaf, default]`,
		droppedSettings: []string{"rule nestedUserQueue", "rule nestedUserQueue"},
	},
	{
		name: "the Fair Scheduler's part of yarn-site", file: "<allocations/>",
		site: buildHadoopXML("yarn.scheduler.minimum-allocation-mb=512",
			"yarn.scheduler.maximum-allocation-mb=${node.mb}", "node.mb=65536",
			"yarn.resource-types.memory-mb.increment-allocation=256Mi", "yarn.resource-types.yarn.io/gpu.maximum-allocation=4",
			fairPrefix+"preemption=TRUE", fairPrefix+"waitTimeBeforeKill=5000", fairPrefix+"am.preemption=false",
			fairPrefix+"sizebasedweight=true",
			fairPrefix+"continuous-scheduling-enabled=true", fairPrefix+"locality-delay-node-ms=2000",
			fairPrefix+"reservable-nodes=0.5",
			fairPrefix+"allow-undeclared-pools=false", fairPrefix+"user-as-default-queue=false", fairPrefix+"assignmultiple=true",
			fairPrefix+"allocation.file=${hadoop.home}/fair.xml", "yarn.nodemanager.aux-services=mapreduce_shuffle"),
		expected: `allocation: {min: {cpu: 1, mem: 512M}, step: {cpu: 1, mem: 256M}, max: {cpu: 4, mem: 64G, gpu: 4}}
locality: {mode: time, host: 2s, rack: off}
reservations: {min_size: {cpu: 2, mem: 512M}, node_fraction: 0.5}
preemption: {enabled: true, grace: 5s, masters: false, utilization_threshold: 0.8, recheck: 10s}
size_based_weight: true`,
		droppedSettings: []string{fairPrefix + "assignmultiple"},
	},
	{
		name: "percentages, and the limits that follow from them",
		file: buildHadoopXML(".maximum-applications=1000", ".root.queues=a,b,idle", ".root.a.capacity=75",
			".root.b.capacity=25.0", ".root.b.maximum-capacity=-1",
			".root.a.queues=x, y", ".root.a.x.capacity=40", ".root.a.y.capacity=60", ".root.a.y.maximum-capacity=80",
			".root.a.y.state=stopped",
			".root.a.x.minimum-user-limit-percent=25", ".root.a.x.user-limit-factor=2", ".root.a.user-settings.j.doe.weight=1.5",
			".root.b.user-limit-factor=-1", ".root.b.maximum-applications=5", ".root.idle.queues=z",
			".root.idle.z.capacity=100", ".root.gone.capacity=1"),
		expected: `queues:
- {name: a, min: 75%, user_limit: {weights: {j.doe: 1.5}}, queues: [
    {name: x, min: 40%, max_apps: 300, max_apps_per_user: 150, user_limit: {min_percent: 25, factor: 2, weights: {j.doe: 1.5}}},
    {name: y, min: 60%, max: 80%, max_apps: 450, closed: true}]}
- {name: b, min: 25%, max_apps: 5, user_limit: {factor: unlimited}}
- {name: idle, queues: [{name: z, max_apps: 1000}]}`,
		droppedSettings: []string{capacityPrefix + "root.gone.capacity"},
	},
	{
		name: "weights, absolute resources and vectors",
		file: buildHadoopXML(noAppLimit, ".root.queues=w,abs,mix", ".root.w.capacity=2w", ".root.abs.capacity=1w",
			".root.mix.capacity=1w",
			".root.abs.queues=a,b", ".root.abs.a.capacity=[memory=10240,vcores=12,yarn.io/gpu=2]",
			".root.abs.b.capacity=[memory=1G, vcores=1]",
			".root.abs.b.maximum-capacity=[memory=1Ti,vcores=8]",
			".root.mix.queues=a,b,c", ".root.mix.a.capacity=[memory=40%,vcores=1w]",
			".root.mix.b.capacity=[memory=1w,vcores=1w]", ".root.mix.c.capacity=2w"),
		expected: `queues:
- {name: w, min: 50%}
- {name: abs, min: 25%, queues: [{name: a, min: {mem: 10G, cpu: 12, gpu: 2}}, {name: b, min: {mem: 953M, cpu: 1}, max: {mem: 1T, cpu: 8}}]}
- {name: mix, min: 25%, queues: [{name: a, min: {mem: 40%, cpu: 25%}}, {name: b, min: {mem: 20%, cpu: 25%}}, {name: c, min: {all: 40%, cpu: 50%}}]}`,
	},
	{
		name: "labels have no capacity unless it is given",
		file: buildHadoopXML(noAppLimit, ".root.queues=a,b,c", ".root.a.capacity=50", ".root.b.capacity=50",
			".root.accessible-node-labels.gpu.capacity=100",
			".root.a.accessible-node-labels=gpu", ".root.a.accessible-node-labels.gpu.capacity=100",
			".root.a.default-node-label-expression=gpu",
			".root.b.accessible-node-labels= ", ".root.b.default-node-label-expression=gpu",
			".root.c.accessible-node-labels.gpu.maximum-capacity=30"),
		expected: `queues:
- {name: a, min: 50%, accessible_partitions: [gpu], default_partition: gpu, partitions: {gpu: {min: 100%}}}
- {name: b, min: 50%, accessible_partitions: []}
- {name: c, partitions: {gpu: {max: 30%}}}`,
		droppedSettings: []string{capacityPrefix + "root.b.default-node-label-expression"},
	},
	{
		name: "order, preemption, lifetimes and running jobs",
		file: buildHadoopXML(noAppLimit, ".root.queues=a,b", ".root.ordering-policy=priority-utilization",
			".root.a.priority=3", ".root.a.capacity=100",
			".root.a.ordering-policy=fair", ".root.a.ordering-policy.fair.enable-size-based-weight=true",
			".root.disable_preemption=true", ".root.b.disable_preemption=false",
			".root.maximum-application-lifetime=3600", ".root.default-application-lifetime=600",
			".root.a.maximum-application-lifetime=60", ".root.b.maximum-application-lifetime=-1",
			".root.a.max-parallel-apps=4", ".user.max-parallel-apps=2", ".user.etl.max-parallel-apps=8",
			".root.b.maximum-am-resource-percent=0.3", ".node-locality-delay=-1"),
		site: buildHadoopXML("yarn.resourcemanager.scheduler.monitor.enable=true",
			monitorPrefix+"total_preemption_per_round=0.25", "yarn.cluster.max-application-priority=10"),
		expected: `preemption: {mode: ideal, interval: 3s, round_fraction: 0.25}
locality: {mode: capacity, node_delay: off}
max_priority: 10
priority_utilization: true
preemptible: false
max_timeout: 1h
defaults: {timeout: 10m}
user_max_running_apps: 2
users: {etl: {max_running_apps: 8}}
queues:
- {name: a, min: 100%, priority: 3, policy: fair, ignore_priority: true, size_based_weight: true,
    max_timeout: 1m, defaults: {timeout: 1m}, max_running_apps: 4}
- {name: b, preemptible: true, master_share: 0.3}`,
	},
	{
		name: "mappings that override, into a parent that creates queues",
		file: buildHadoopXML(noAppLimit, ".root.queues=default,org", ".root.org.queues=people", ".root.org.capacity=100",
			".root.org.people.capacity=100",
			".root.org.people.auto-create-child-queue.enabled=true", ".root.org.people.leaf-queue-template.capacity=10",
			".queue-mappings-override.enable=true",
			".queue-mappings=u:ann:default, g:data:people.%user,\n u:%user:%primary_group,u:bob:nowhere"),
		expected: `rules: [{queue: default, for: [ann]}, {queue: "root.org.people.{user}", create: true, for: ["@data"]},
  {queue: default, for: ["@data"]}, {queue: "{primary_group}"}, {queue: default}, {kind: specified, create: true}, {queue: root.default}]
queues: [default, {name: org, min: 100%, queues: [{name: people, min: 100%, template: {min: 10%}}]}]`,
		droppedSettings: []string{capacityPrefix + "queue-mappings"},
	},
	{
		name: "mappings in JSON",
		file: buildHadoopXML(noAppLimit, ".root.queues=users,misc", ".root.users.capacity=3w", ".root.misc.capacity=1w",
			".root.users.auto-queue-creation-v2.enabled=true",
			".root.users.auto-queue-creation-v2.template.maximum-capacity=50", ".mapping-rule-format=json", `.mapping-rule-json={"rules": [
			{"type": "user", "matches": "*", "policy": "setDefaultQueue", "value": "root.misc"},
			{"type": "application", "matches": "spark", "policy": "defaultQueue"},
			{"type": "user", "matches": "eve", "policy": "reject"},
			{"type": "group", "matches": "data", "policy": "user", "parentQueue": "root.users", "create": false, "fallbackResult": "placeDefault"},
			{"type": "user", "matches": "*", "policy": "custom", "customPlacement": "root.users.%primary_group.%user",
				"fallbackResult": "reject"}]}`),
		expected: `rules: [{kind: specified, create: true}, {kind: reject, for: [eve]},
  {queue: "root.users.{user}", for: ["@data"]}, {queue: root.misc, for: ["@data"]},
  {queue: "root.users.{primary_group}.{user}", create: true}, reject]
queues: [{name: users, min: 75%, template: {min: 100%, max: 50%, master_share: 1, user_limit: {factor: unlimited}}}, {name: misc, min: 25%}]`,
		droppedSettings: []string{capacityPrefix + "mapping-rule-json"},
	},
	{
		name: "the last value wins unless one is final, and an empty one is none",
		file: strings.Replace(buildHadoopXML(noAppLimit, ".root.queues=a", ".root.a.capacity=1", ".root.a.capacity=100",
			".root.a.capacity=", ".root.a.user-limit-factor=9"),
			"</configuration>", `<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="more.xml"/></configuration>`, 1),
		site:     `<configuration><property name="yarn.scheduler.capacity.root.a.user-limit-factor" value="3" final="true"/></configuration>`,
		expected: "queues: [{name: a, min: 100%, user_limit: {factor: 3}}]",
		droppedSettings: []string{capacityPrefix + "root.a.capacity", capacityPrefix +
			"root.a.user-limit-factor", "include"},
	},
}

func TestImportConvertsProperties(t *testing.T) {
	for _, c := range conversionCases {
		t.Run(c.name, func(t *testing.T) {
			result, err := importText(c.file, c.site)
			testutil.RequireNoError(t, err)
			expected, defaults := "\n"+c.expected, capacityDefaults
			if strings.HasPrefix(c.file, "<allocations") {
				defaults = fairDefaults
			}
			for _, line := range defaults {
				if key, _, _ := strings.Cut(line, " "); !strings.Contains(expected, "\n"+key) {
					expected += "\n" + line
				}
			}
			for _, change := range config.Diff(parseConfig(t, expected), parseConfig(t, result.YAML)) {
				t.Errorf("difference from expected to actual: %+v", change)
			}
			var droppedSettings []string
			for _, note := range result.Notes {
				if note.IsDropped {
					droppedSettings = append(droppedSettings, note.Setting)
				}
			}
			if !slices.Equal(droppedSettings, c.droppedSettings) {
				t.Errorf("dropped %q, expected %q\n%v", droppedSettings, c.droppedSettings, result.Notes)
			}
		})
	}
}

func TestFIFOSchedulerImportsAsOneQueue(t *testing.T) {
	result, err := importText(buildHadoopXML(classKey+"=org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler"), "")
	testutil.RequireNoError(t, err)
	actual := parseConfig(t, result.YAML)
	if len(actual.Queues) != 2 || actual.Queues[1].Order != messages.OrderFIFO ||
		actual.Reservations.Mode != messages.ReserveOff || actual.Preemption.IsEnabled {
		t.Error(result.YAML)
	}
}

func TestNotesContainFileAndLine(t *testing.T) {
	const file = "<allocations>\n<queue name='a'>\n<color>red</color>\n<color>red</color></queue></allocations>"
	result, err := importText(file, buildHadoopXML("yarn.log.dir=/logs"))
	testutil.RequireNoError(t, err)
	notesText := fmt.Sprint(result.Notes)
	for _, expected := range []string{"scheduler.xml: line 3: dropped color: ", "line 4: dropped color", "were omitted: yarn.log.dir"} {
		testutil.AssertContains(t, notesText, expected)
	}
}

var rejectionCases = []struct{ file, expected string }{
	{"", "contains no XML"},
	{"queues: [a]", "contains no XML"},
	{"<html/>", "unsupported root element <html>"},
	{"<allocations>\n<queue name='a'>\n</allocations>", "line 3: not valid XML"},
	{"<allocations/>\n<allocations/>", "line 2: allocations: element <allocations> follows the end"},
	{`<?xml version="1.0" encoding="klingon"?><allocations/>`, "unknown encoding"},
	{buildAllocationsXML("\n<queue name='a'><weight>heavy</weight></queue>"), `line 2: weight: "heavy" is not a number`},
	{buildAllocationsXML("<queue name='a'><weight>-1</weight></queue>"), "out of range"},
	{buildAllocationsXML("<queue name='a'><maxResources>10 gb, 2 vcores</maxResources></queue>"), "is not an amount"},
	{buildAllocationsXML("<queue name='a'><maxResources>-5 mb, 2 vcores</maxResources></queue>"), "is not an amount of mem"},
	{buildAllocationsXML("<queue name='a'><maxResources>5 mb, 2 mb</maxResources></queue>"), "duplicate resource name"},
	{buildAllocationsXML("<queue name='a.b'/>"), `cannot be named "a.b"`},
	{buildAllocationsXML("<queue/>"), "not a valid queue name"},
	{buildAllocationsXML("<queue name='root'/><queue name='a'/>"), "nest them in the root queue"},
	{buildAllocationsXML("<defaultQueueSchedulingPolicy>fifo</defaultQueueSchedulingPolicy>"), "fifo cannot be the default"},
	{buildAllocationsXML("<queuePlacementPolicy><rule name='nestedUserQueue'/></queuePlacementPolicy>"),
		"expected exactly one rule"},
	{buildHadoopXML(".root.capacity=100"), "defines no queues"},
	{buildHadoopXML(".root.queues=a,b", ".root.a.capacity=60", ".root.b.capacity=50"), "total 110"},
	{buildHadoopXML(".root.queues=a", ".root.a.capacity=[memory=lots]"),
		`line 3: yarn.scheduler.capacity.root.a.capacity: "lots" is not an amount`},
	{buildHadoopXML(".root.queues=a", ".root.a.state=paused"), "neither RUNNING nor STOPPED"},
	{buildHadoopXML(".root.queues=a", ".queue-mappings=ann:a"), "is not a mapping"},
	{buildHadoopXML(".root.queues=${env.QUEUES}"), "not set in these files"},
	{buildHadoopXML(".root.queues=${a}", "a=${a}${a}"), "limit of 20 references"},
	{`<!DOCTYPE a [<!ENTITY x "y"><!ENTITY z "&x;&x;">]><allocations>&z;</allocations>`, "invalid character entity"},
}

func TestInvalidFilesAreRejected(t *testing.T) {
	for _, r := range rejectionCases {
		_, err := importText(r.file, "")
		testutil.AssertError(t, err, r.expected)
	}
}

// infiniteReader repeats repeatedText indefinitely, and counts the bytes read.
type infiniteReader struct {
	repeatedText string
	bytesRead    int
}

func (e *infiniteReader) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = e.repeatedText[(e.bytesRead+i)%len(e.repeatedText)]
	}
	e.bytesRead += len(buffer)
	return len(buffer), nil
}

func TestUnboundedInputIsRejected(t *testing.T) {
	for inputText, expected := range map[string]string{
		"<a>": "depth 65 (limit 64)", "<a/>": "300001 elements", "text": "one tag or text exceeds",
		"<!--" + strings.Repeat(" ", 1000) + "-->": "size limit of 16 MiB",
	} {
		tail := &infiniteReader{repeatedText: inputText}
		_, err := Import(File{"big.xml", io.MultiReader(strings.NewReader("<allocations>"), tail)}, nil)
		if err == nil || !strings.Contains(err.Error(), expected) || tail.bytesRead > MaxBytes+1<<16 {
			t.Errorf("%.20s: error %v after %d bytes, expected %s", inputText, err, tail.bytesRead, expected)
		}
	}
}

// FuzzImport checks that Import either rejects a file with a specific error, or deterministically
// produces a valid configuration.
func FuzzImport(f *testing.F) {
	for _, c := range conversionCases {
		f.Add(c.file, c.site)
	}
	for _, r := range rejectionCases {
		f.Add(r.file, "")
	}
	f.Fuzz(func(t *testing.T, file, site string) {
		result, err := importText(file, site)
		if err != nil {
			if message := err.Error(); strings.Contains(message, "produces an invalid "+
				"configuration") || message != messages.Printable(message) {
				t.Fatalf("%q", message)
			}
			return
		}
		secondResult, _ := importText(file, site)
		if diff := cmp.Diff(result, secondResult); diff != "" {
			t.Fatal(diff)
		}
	})
}
