package syntax

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// rejected is the expected result of an input that must return an error.
const rejected = "rejected"

// checkParser compares the formatted result of parse for each input with its expected value.
func checkParser[Value any](t *testing.T, parse func(string) (Value, error), expectedValues map[string]string) {
	t.Helper()
	for input, expected := range expectedValues {
		value, err := parse(input)
		actual := fmt.Sprint(value)
		if err != nil {
			actual = rejected
		}
		testutil.AssertEqual(t, fmt.Sprintf("the result for %q", input), actual, expected)
	}
}

func TestCPUTimeHasMillisecondsBelowOneHour(t *testing.T) {
	for milliseconds, expected := range map[time.Duration]string{0: "00:00:00", 61_005: "01:01.005", 3_600_500: "01:00:00"} {
		testutil.AssertEqual(t, "the CPU time", FormatCPUTime(milliseconds*time.Millisecond), expected)
	}
}

func TestTimeLimit(t *testing.T) {
	checkParser(t, func(inputText string) (string, error) {
		limit, err := ParseTimeLimit(inputText)
		return FormatDuration(limit) + " " + FormatShortDuration(limit), err
	}, map[string]string{
		"5": "00:05:00 5:00", "90": "01:30:00 1:30:00", "10:01": "00:11:00 11:00", "0:0:1": "00:01:00 1:00",
		"48:00:00": "2-00:00:00 2-00:00:00", "1-12": "1-12:00:00 1-12:00:00", "1-2:3": "1-02:03:00 1-02:03:00",
		"0": "UNLIMITED UNLIMITED", "infinite": "UNLIMITED UNLIMITED",
		"": rejected, "1h": rejected, "1:2:3:4": rejected, "-5": rejected, "1-": rejected, "99999999999999": rejected,
	})
	testutil.AssertEqual(t, "short zero", FormatShortDuration(0), "0:00")
}

func TestTime(t *testing.T) {
	now := time.Date(2027, 3, 9, 15, 30, 0, 0, time.UTC)
	newParser := func(direction Direction) func(string) (string, error) {
		return func(inputText string) (string, error) {
			result, err := ParseTime(inputText, now, direction)
			return result.Format(TimeLayout), err
		}
	}
	checkParser(t, newParser(Future), map[string]string{
		"now": "2027-03-09T15:30:00", "now+90": "2027-03-09T15:31:30", "now+2Hours": "2027-03-09T17:30:00",
		"16:00": "2027-03-09T16:00:00", "noon": "2027-03-10T12:00:00", "4:05 PM": "2027-03-09T16:05:00",
		"tomorrow": "2027-03-10T00:00:00", "2027-04-01T08:00": "2027-04-01T08:00:00", "0401": "2027-04-01T00:00:00",
		"04/01/28-08:15": "2028-04-01T08:15:00",
		"now5":           rejected, "now+1year": rejected, "25:00": rejected, "2027-02-30": rejected, "": rejected,
	})
	checkParser(t, newParser(Past), map[string]string{
		"16:00": "2027-03-08T16:00:00", "now-1week": "2027-03-02T15:30:00",
	})
}

func TestMemory(t *testing.T) {
	checkParser(t, func(inputText string) (string, error) {
		size, err := ParseMemory(inputText)
		return FormatMemory(size), err
	}, map[string]string{
		"1000": "1000M", "2048M": "2G", "1GB": "1G", "4g": "4G", "512MB": "512M", "1025K": "2M", "1T": "1T", "0": "0",
		"": rejected, "1.5G": rejected, "1GG": rejected, "-1": rejected, "99999999999T": rejected,
	})
}

func TestArray(t *testing.T) {
	checkParser(t, ParseArray, map[string]string{
		"0-9%4": "0-9%4", "5,1-3,2": "1-3,5", "1-10:3": "1-10:3", "1-5:2,8": "1,3,5,8", "[2-5%4]": "2-5%4", "7": "7",
		"": rejected, "3-1": rejected, "1-5:0": rejected, "1:2": rejected, "1%x": rejected, "0-99999999": rejected,
	})
}

func TestJobReferences(t *testing.T) {
	checkParser(t, func(inputText string) ([]JobReference, error) { return ParseJobReferences(inputText) },
		map[string]string{
			"41,42 43": "[41 42 43]", "41_3,41_[2-4,7%2]": "[41_3 41_[2-4,7]]", "41000000003": "[41_3]", "41_*": "[41]",
			"41.batch": "[41.batch]", "": "[]", "0": rejected, "app-41": rejected, "41_": rejected, "41_[1": rejected,
		})
	testutil.AssertEqual(t, "element id", ConvertAppID("app-41").GetElementID(3), 41000000003)
}

func TestDependencies(t *testing.T) {
	checkParser(t, ParseDependencies, map[string]string{
		"afterok:1:2,aftercorr:3": "{[app-1 app-2] [] [] [app-3] false}", "afterok:1,2": "{[app-1 app-2] [] [] [] false}",
		"7,singleton": "{[] [] [app-7] [] true}", "afternotok:1": "{[] [app-1] [] [] false}",
		"afterok:": rejected, "afterok:1?afterany:2": rejected, "after:1": rejected, "afterok:1_2": rejected,
	})
}

func TestWarningSignal(t *testing.T) {
	checkParser(t, ParseWarningSignal, map[string]string{
		"USR2@90": "{USR2 1m30s false}", "B:sigint": "{INT 1m0s true}", "R:15@5": "{TERM 5s false}",
		"X:INT": rejected, "NONE": rejected, "0": rejected, "INT@1m": rejected,
	})
}

func TestExpandPattern(t *testing.T) {
	values := map[byte]string{'j': "41", 'J': "41.2", 'x': "7%j"}
	expand := func(pattern string) (string, error) { return ExpandPattern(pattern, values), nil }
	checkParser(t, expand, map[string]string{
		"%j-%4j-%4J": "41-0041-0041.2", "%99j": "0000000041", "%5x": "7%j", "%%j%": "%j%", "%3q": "%3q",
		`a\%j-%j`: "a%j-%j",
	})
}

func TestReadDirectives(t *testing.T) {
	checkParser(t, func(script string) (string, error) {
		words, _, err := ReadDirectives([]byte("#!/bin/sh\n" + script))
		return strings.Join(words, "|"), err
	}, map[string]string{
		"#SBATCH -J x\n\n  # note\n#SBATCH\t-n1 # -N2\nls\n#SBATCH -c2\n": "-J|x|-n1",
		`#SBATCH --comment="a # 'b'" -J a\ b -o '' $HOME`:                 "--comment=a # 'b'|-J|a b|-o||$HOME",
		" #SBATCH -n1\n##SBATCH -n2\n# SBATCH -n3":                        "",
		"#SBATCH -J 'x": rejected,
	})
}

func TestFormatCounts(t *testing.T) {
	testutil.AssertEqual(t, "counts", FormatCounts([]int{2, 2, 2, 1, 2}), "2(x3),1,2")
}

func FuzzParsersAcceptTheirOwnOutput(f *testing.F) {
	for _, seed := range []string{"1-2:3", "1-9:2,20%3", "41_[2-5].0", "4GB", "now+1day", "#SBATCH -J 'a b'", "%4j%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		if limit, err := ParseTimeLimit(inputText); err == nil {
			testutil.AssertEqual(t, "time limit", testutil.Must(ParseTimeLimit(FormatDuration(limit))), limit)
		}
		if size, err := ParseMemory(inputText); err == nil {
			testutil.AssertEqual(t, "memory", testutil.Must(ParseMemory(FormatMemory(size))), size)
		}
		if array, err := ParseArray(inputText); err == nil {
			indices := testutil.Must(ParseArray(array.String())).Indices
			testutil.AssertEqual(t, "indices are equal", slices.Equal(indices, array.Indices), true)
		}
		if reference, err := ParseJobReference(inputText); err == nil && reference.Job < elementIDFactor {
			parsedReference := testutil.Must(ParseJobReference(reference.String()))
			testutil.AssertEqual(t, "id", parsedReference.String(), reference.String())
		}
		// The remaining parsers must not panic.
		_, _ = ParseTime(inputText, time.Unix(0, 0), Future)
		_, _ = ParseDependencies(inputText)
		_, _ = ParseWarningSignal(inputText)
		_, _, _ = ReadDirectives([]byte(inputText))
		ExpandPattern(inputText, map[byte]string{'j': "41"})
	})
}
