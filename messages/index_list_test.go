package messages

import (
	"slices"
	"strings"
	"testing"
)

func TestParseIndexListNormalizesRanges(t *testing.T) {
	for inputText, expectedText := range map[string]string{
		"1-9:2,20": "1-9:2,20", "20, 1-10:2": "1-9:2,20", "0": "0", "1-5:2,2-6:2": "1-6", "3,3": "3",
		"0-1999999": "0-1999999", "2147483646": "2147483646", "5-6:9": "5",
	} {
		list, err := ParseIndexList(inputText)
		if err != nil || list.String() != expectedText {
			t.Errorf("%q was parsed as %q with the error %v; expected %q", inputText, list, err, expectedText)
		}
	}
}

func TestParseIndexListRejectsInvalidText(t *testing.T) {
	for inputText, expectedMessage := range map[string]string{
		"": "not a task index", "1,": "not a task index", "-1": "not a task index", "1:2": "not a task index",
		"1-9%2": "not a task index", "2147483647": "not a task index", "9-1": "ends before", "1-9:0": "step",
		"0-2000000": "at most 2000000",
	} {
		if _, err := ParseIndexList(inputText); err == nil || !strings.Contains(err.Error(), expectedMessage) {
			t.Errorf("the error for %q is %v; expected %q", inputText, err, expectedMessage)
		}
	}
}

func TestIndexListSearchMatchesItsMembers(t *testing.T) {
	members := []TaskIndex{1, 3, 5, 6, 7, 20, 30, 40}
	list := NewIndexList(members)
	for index := range TaskIndex(45) {
		expectedCount, isMember := slices.BinarySearch(members, index)
		if list.Contains(index) != isMember || list.CountBelow(index) != expectedCount {
			t.Errorf("for %d in %s, Contains is %t and CountBelow is %d", index, list, list.Contains(index),
				list.CountBelow(index))
		}
	}
}
