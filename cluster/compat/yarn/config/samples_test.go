package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/unicode"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func readSample(t *testing.T, name string) string {
	t.Helper()
	configXML, err := os.ReadFile(testutil.GetDataPath(t, "yarn-config/"+name+".xml"))
	testutil.RequireNoError(t, err)
	return string(configXML)
}

// taskCounts maps each queue to its number of running tasks of one core and 1 GiB.
type taskCounts map[messages.QueuePath]int

// saturatedLoad is a cluster of size cores and size GiB, in which the demand of each queue in expected exceeds the
// capacity.
type saturatedLoad struct {
	size      int
	partition messages.Partition
	// userCount is the number of submitting users per queue. Zero means 20, so that no user limit applies.
	userCount int
	expected  taskCounts
}

var samples = map[string][]saturatedLoad{
	"capacity-hadoop-stock":   {{size: 40, expected: taskCounts{"default": 40}}},
	"capacity-duplicate-keys": {{size: 100, expected: taskCounts{"default": 10, "highPriority": 70, "lowPriority": 20}}},
	"capacity-derived-weights": {{size: 100, expected: taskCounts{"default": 50, "test1": 20, "test2": 30}},
		{size: 100, expected: taskCounts{"test1": 80, "new": 20}}},
	"capacity-dynoyarn": {{size: 100, expected: taskCounts{"default": 50, "marathon": 50}},
		{size: 100, expected: taskCounts{"default": 50}}},
	"capacity-nested": {
		{size: 100, expected: taskCounts{"default": 60, "fruit.apples": 20, "fruit.bananas": 10, "fruit.oranges": 10}},
		{size: 100, expected: taskCounts{"fruit.apples": 50}}, {size: 100, expected: taskCounts{"fruit.bananas": 25}},
		{size: 100, expected: taskCounts{"fruit.oranges": 30}},
		// A user at the limit still receives a grant, so usage exceeds the limit by one task.
		{size: 100, userCount: 1, expected: taskCounts{"default": 61}},
	},
	"capacity-derived-emr-labels-mappings": {
		{size: 100, expected: taskCounts{"default": 10, "adhoc": 30, "data_engineering": 30, "data_science": 30}},
		{size: 100, partition: "CORE", expected: taskCounts{"default": 10, "adhoc": 30, "data_engineering": 30, "data_science": 30}},
		{size: 100, expected: taskCounts{"default": 40}}, {size: 100, partition: "CORE", expected: taskCounts{"data_engineering": 76}},
	},
	"capacity-submarine-absolute": {{size: 60, expected: taskCounts{"default": 30, "dev": 30}},
		{size: 100, expected: taskCounts{"dev": 40}}},
	"fair-hadoop-conversion": {
		{size: 80, userCount: 1, expected: taskCounts{"default": 40, "users.john": 10, "users.joe": 30}},
		{size: 80, userCount: 1, expected: taskCounts{"users.joe": 40, "admins.alice": 4, "admins.bob": 2, "admins.new": 1}},
	},
	"fair-hadoop-doc-example": {
		{size: 60, userCount: 1, expected: taskCounts{"sample_queue.sample_sub_queue": 20,
			"sample_queue.sample_reservable_queue": 20, "new": 20}},
		{size: 100, userCount: 1, expected: taskCounts{"sample_queue.sample_sub_queue": 39, "secondary_group_queue.new": 4}},
	},
	"fair-hadoop-sls": {{size: 100, userCount: 1,
		expected: taskCounts{"sls_queue_1": 25, "sls_queue_2": 25, "sls_queue_3": 50}}},
	"fair-impala":              {{size: 42, userCount: 1, expected: taskCounts{"queueA": 1, "queueB": 20, "queueC": 1, "queueD": 20}}},
	"fair-llama-element-rules": {{size: 60, userCount: 1, expected: taskCounts{"queue1": 20, "queue2": 20, "queue3": 20}}},
	"fair-mr1-pools":           {{size: 60, userCount: 1, expected: taskCounts{"queue1": 30, "queue2": 30}}},
}

func TestSamplesScheduleConfiguredShares(t *testing.T) {
	for name, loads := range samples {
		t.Run(name, func(t *testing.T) {
			result, err := importText(readSample(t, name), "")
			testutil.RequireNoError(t, err)
			for _, l := range loads {
				if actual := l.countRunningTasks(t, result.YAML); !maps.Equal(actual, l.expected) {
					t.Errorf("on %d cores in %s: actual %v, expected %v", l.size, l.partition.Describe(), actual, l.expected)
				}
			}
		})
	}
}

// countRunningTasks adds the nodes after submitting all jobs, so that submission order has no effect.
func (l saturatedLoad) countRunningTasks(t *testing.T, yaml string) taskCounts {
	const coresPerNode = 2
	cluster := testkit.New(t, testkit.Config(yaml))
	queuesByApp := map[*testkit.App]messages.QueuePath{}
	for _, queue := range slices.Sorted(maps.Keys(l.expected)) {
		for user := range cmp.Or(l.userCount, 20) {
			job := testkit.Job("work").Queue(queue).Partition(l.partition).CPU(1).Mem("1G").Tasks(2 * l.size)
			queuesByApp[cluster.Submit(job.As(messages.UserName(fmt.Sprint("user-", user))))] = queue
		}
	}
	cluster.AddMany(l.size/coresPerNode, testkit.Node("n").CPU(coresPerNode).Mem("2G").Partition(l.partition))
	actual := taskCounts{}
	for app, queue := range queuesByApp {
		actual[queue] += len(app.Running())
	}
	return actual
}

func TestSamplePlacementRulesAndACLs(t *testing.T) {
	for _, c := range []struct {
		sample         string
		user           messages.UserName
		groups         []messages.GroupName
		requestedQueue messages.QueuePath
		// expected is the queue path, or a substring of the rejection message.
		expected string
	}{
		{"capacity-derived-emr-labels-mappings", "user4", nil, "", "root.analytics.data_science"},
		{"capacity-derived-emr-labels-mappings", "eve", []messages.GroupName{"staff", "group1"}, "", "root.adhoc"},
		{"capacity-derived-emr-labels-mappings", "eve", nil, "", "root.default"},
		{"capacity-derived-emr-labels-mappings", "user1", nil, "default", "root.default"},
		{"capacity-derived-emr-labels-mappings", "user1", nil, "data_science", "may not submit"},
		{"fair-hadoop-conversion", "bob", nil, "", "root.users.bob"},
		{"fair-hadoop-conversion", "eve", nil, "", "may not submit"},
		{"fair-hadoop-doc-example", "j.doe", []messages.GroupName{"staff", "other", "secondary_group_queue"}, "",
			"root.secondary_group_queue.j_dot_doe"},
		{"fair-hadoop-sls", "eve", nil, "", "root.eve"},
		{"fair-impala", "userA", nil, "queueD", "root.queueD"},
		{"fair-impala", "userA", nil, "queueB", "may not submit"},
		{"fair-impala", "userA", nil, "queueZ", "unknown queue"},
		{"fair-llama-element-rules", "eve", nil, "queue9", "root.queue9"},
		{"fair-llama-element-rules", "eve", nil, "", "reject"},
	} {
		result, err := importText(readSample(t, c.sample), "")
		testutil.RequireNoError(t, err)
		app, err := testkit.New(t,
			testkit.Config(result.YAML)).TrySubmit(testkit.Job("work").User(c.user, c.groups...).Queue(c.requestedQueue))
		if err != nil && !strings.Contains(err.Error(), c.expected) || err == nil && string(app.Summary().Queue) != c.expected {
			t.Errorf("%+v: unexpected queue or error %v", c, err)
		}
	}
}

func TestOverlayFileIsRejected(t *testing.T) {
	_, err := importText(readSample(t, "capacity-ambari-labels-overlay"), "")
	testutil.AssertError(t, err, "defines no queues")
}

var xmlDeclarationPattern = regexp.MustCompile(`^\s*(<\?xml .*?\?>)?`)

// encodeVariants returns sourceText in other encodings and line endings, with a non-ASCII comment.
func encodeVariants(t *testing.T, sourceText string) map[string]string {
	forms := map[string]string{"CRLF": strings.ReplaceAll(sourceText, "\n", "\r\n"), "a byte-order mark": "\ufeff" +
		sourceText}
	for name, e := range map[string]encoding.Encoding{
		"ISO-8859-1": charmap.ISO8859_1, "windows-1252": charmap.Windows1252, "Shift_JIS": japanese.ShiftJIS,
		"UTF-16": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "utf-16": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		declaredXML := xmlDeclarationPattern.ReplaceAllString(sourceText,
			`<?xml version="1.0" encoding="`+name+`"?><!-- ± -->`)
		encodedXML, err := encoding.ReplaceUnsupported(e.NewEncoder()).String(declaredXML)
		testutil.RequireNoError(t, err)
		forms[name] = encodedXML
	}
	return forms
}

func checkEncodingVariants(t *testing.T, sourceText string) {
	expected, err := importText(sourceText, "")
	testutil.RequireNoError(t, err)
	for name, form := range encodeVariants(t, sourceText) {
		actual, err := importText(form, "")
		if err != nil || actual.YAML != expected.YAML || actual.CountDroppedSettings() != expected.CountDroppedSettings() {
			t.Errorf("with %s: %v\n%v", name, err, actual)
		}
	}
}

func TestImportIsIndependentOfEncoding(t *testing.T) {
	for _, c := range conversionCases {
		checkEncodingVariants(t, c.file)
	}
	for name := range samples {
		t.Run(name, func(t *testing.T) { checkEncodingVariants(t, readSample(t, name)) })
	}
}
