package messages_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestListVariablePreservesEveryItem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	formats := []string{"n%d", "n%03d.dc1.example", "10.0.0.%d", "%d", "r1n%dß", "n99999999999%d", "n%x", "0%d0"}
	for range 2000 {
		var items []string
		for range random.IntN(4) {
			format, number := formats[random.IntN(len(formats))], random.IntN(120)
			for range random.IntN(12) {
				number += random.IntN(4) % 3
				items = append(items, fmt.Sprintf(format, number))
			}
		}
		variable := messages.NewListVariable("HOSTS", items)
		testutil.AssertEqual(t, "the assignment", variable.FormatAssignment(), "HOSTS="+strings.Join(items, ","))
	}
}

func TestListVariableStoresConsecutiveHostsAsOneRun(t *testing.T) {
	for _, format := range []string{"node-%d", "n%05d.dc1.example"} {
		var items []string
		for index := range 20_000 {
			items = append(items, fmt.Sprintf(format, 1+index/2))
		}
		testutil.AssertEqual(t, "the run count of "+format, len(messages.NewListVariable("HOSTS", items).Runs), 1)
	}
}
