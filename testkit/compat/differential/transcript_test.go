//go:build linux

package differential

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// Both clusters assign job ids from this range, and no case prints another number in it.
const (
	minJobID = 501
	maxJobID = 999
)

var (
	numberPattern = regexp.MustCompile(`[1-9]\d*`)
	timePattern   = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d`)
	// waitNoticePattern matches the notices that are printed only if an allocation is not granted immediately.
	waitNoticePattern = regexp.MustCompile(`(?m)^(srun|salloc): (job \d+ (queued and waiting for|has been allocated) ` +
		`resources|Pending job allocation \d+|Waiting for resource configuration|Nodes \S+ are ready for job)\n`)
	lineEndPattern = regexp.MustCompile(`(?m) $`)
)

// formatTranscript returns the normalized stdout, stderr, files and exit status of result. It omits hidden files, and
// the scripts that a case writes.
func (c *cluster) formatTranscript(t testing.TB, result scriptResult) string {
	var transcript strings.Builder
	transcript.WriteString(terminateLine(result.stdout))
	if stderr := waitNoticePattern.ReplaceAllString(result.stderr, ""); stderr != "" {
		transcript.WriteString("[stderr]\n" + terminateLine(stderr))
	}
	files := os.DirFS(result.directory)
	testutil.RequireNoError(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.HasPrefix(name, ".") || path.Ext(name) == ".sh" {
			return err
		}
		content, err := fs.ReadFile(files, name)
		fmt.Fprintf(&transcript, "[file %s]\n%s", name, terminateLine(string(content)))
		return err
	}))
	if result.exitStatus != 0 {
		fmt.Fprintf(&transcript, "[exit status %d]\n", result.exitStatus)
	}
	return c.normalizeText(strings.ReplaceAll(transcript.String(), result.directory, "<directory>"))
}

func terminateLine(outputText string) string {
	if outputText == "" || strings.HasSuffix(outputText, "\n") {
		return outputText
	}
	return outputText + "[no newline]\n"
}

// normalizeText replaces names, times and job ids, and marks trailing spaces with a dollar sign.
func (c *cluster) normalizeText(outputText string) string {
	for _, name := range [][2]string{{c.user, "<user>"}, {c.host, "<host>"}, {c.partition, "default"}} {
		outputText = regexp.MustCompile(`\b`+regexp.QuoteMeta(name[0])+`\b`).ReplaceAllString(outputText, name[1])
	}
	outputText = timePattern.ReplaceAllString(outputText, "<time>")
	return lineEndPattern.ReplaceAllLiteralString(replaceJobIDs(outputText), " $")
}

// replaceJobIDs replaces the ids with <a>, <b> and so on, in order of appearance. The width of a column is unchanged.
func replaceJobIDs(outputText string) string {
	var ids []string
	return numberPattern.ReplaceAllStringFunc(outputText, func(digits string) string {
		// Heddle's id of an array element is the array's id, followed by the index in nine digits.
		elementSuffix := ""
		if len(digits) == len("501000000000") {
			digits, elementSuffix = digits[:3], digits[3:]
		}
		if number, err := strconv.Atoi(digits); err != nil || number < minJobID || number > maxJobID {
			return digits + elementSuffix
		}
		if !slices.Contains(ids, digits) {
			ids = append(ids, digits)
		}
		return fmt.Sprintf("<%c>%s", 'a'+slices.Index(ids, digits), elementSuffix)
	})
}
