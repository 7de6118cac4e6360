package messages

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// TestTagsMatchTheGoldenFile protects compatibility with stored data and older peers, which identify a message only by
// its tag. A renamed message keeps its number in testdata/tags.txt, and a new message adds a line.
func TestTagsMatchTheGoldenFile(t *testing.T) {
	golden, err := os.ReadFile("testdata/tags.txt")
	if err != nil {
		t.Fatal(err)
	}
	var actual []string
	for tag, newMessage := range constructors {
		actual = append(actual, fmt.Sprintf("%#08x %s\n", uint32(tag), reflect.TypeOf(newMessage()).Elem().Name()))
	}
	slices.Sort(actual)
	if difference := cmp.Diff(slices.Sorted(strings.Lines(string(golden))), actual); difference != "" {
		t.Errorf("the tags differ from testdata/tags.txt (-expected +actual):\n%s", difference)
	}
}
