package hostlist

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestExpandAndCompress(t *testing.T) {
	for _, testCase := range []struct{ expression, hosts, compressed string }{
		{"n[1-3,5],login", "n1 n2 n3 n5 login", "n[1-3,5],login"},
		{"n[08-10] n[9-10]", "n08 n09 n10 n9 n10", "n[08-10,9-10]"},
		{"r[1-2]n[1-2].x", "r1n1.x r1n2.x r2n1.x r2n2.x", "r1n1.x,r1n2.x,r2n1.x,r2n2.x"},
		{"node-2,,node-1\n", "node-2 node-1", "node-[2,1]"},
		{"n[7],n", "n7 n", "n7,n"},
		{"", "", ""},
	} {
		hosts, err := ExpandHosts(testCase.expression)
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "expansion of "+testCase.expression, strings.Join(hosts, " "), testCase.hosts)
		testutil.AssertEqual(t, "compression of "+testCase.hosts, CompressHosts(hosts), testCase.compressed)
	}
}

func TestExpandRejectsInvalidExpressions(t *testing.T) {
	for _, expression := range []string{
		"n[1", "n]", "n[[1]]", "n[]", "n[3-1]", "n[a]", "n[0-999999]", "[0-999][0-999]",
	} {
		_, err := ExpandHosts(expression)
		testutil.AssertError(t, err, "invalid host list", expression)
	}
}

func FuzzCompressInvertsExpand(f *testing.F) {
	f.Add("n[08-10,3],x[1-2]y[0-1] 99 100")
	f.Fuzz(func(t *testing.T, expression string) {
		hosts, err := ExpandHosts(expression)
		if err != nil {
			return
		}
		if actual, err := ExpandHosts(CompressHosts(hosts)); err != nil || !slices.Equal(actual, hosts) {
			t.Errorf("%q compresses to %q, which expands to %q (%v)", hosts, CompressHosts(hosts), actual, err)
		}
	})
}
