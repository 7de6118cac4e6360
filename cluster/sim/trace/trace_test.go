package trace

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var sampleTraces = map[string]string{
	"swf":  "; Note: two jobs\n7 100 5 60 4 -1 -1 4 120 2048 1 3 2 -1 1 1 -1 -1\n8 40 0 30 -1 -1 -1 2 10 -1 1 -1 -1 -1 -1 1 -1 -1\n",
	"swim": "job0\t49\t49\t300000000\t2000000000\t200000000\njob1\t60\t11\t0\t0\t127\tin\tout\n",
	"sls": `{"num.nodes": 3}
{"job.id": "j", "job.start.ms": 500, "job.queue.name": "q", "job.count": 2, "job.tasks": [
  {"container.type": "reduce", "duration.ms": 3000, "container.memory-mb": 4096},
  {"count": 2, "container.host": "/rack/a", "container.start.ms": 1000, "container.end.ms": 3500}]}`,
	"rumen": `[{"jobID": "j", "user": "ann", "submitTime": 1371222054499, "jobProperties": {"mapreduce.map.memory.mb": "2048"},
  "mapTasks": [{"preferredLocations": [{"layers": ["r", "a"]}, {"layers": ["r", "b"]}],
    "attempts": [{"startTime": 0, "finishTime": 9}, {"startTime": 10, "finishTime": 2010}]}]}]`,
	"heddle": `{"heddle_trace": 1, "id": "app-1", "user": "ann", "queue": "root.q", "submitted": "2024-01-01T00:00:00Z",
  "timeout": "1h", "gang": true, "tasks": [{"resources": {"cpu": 0.5, "mem_mib": 64, "fpga": 1}, "seconds": [1.5, 2]}]}`,
}

func parseTrace(t *testing.T, traceText string) *Workload {
	t.Helper()
	w, err := Read(strings.NewReader(traceText))
	testutil.RequireNoError(t, err)
	return w
}

func summarizeWorkload(w *Workload) (traceText string) {
	for _, j := range w.Jobs {
		traceText += fmt.Sprintf("%s of %s in %q at %s, limit %s:", j.Name, j.User, j.Queue, j.Submit, j.TimeLimit)
		for _, s := range j.Stages {
			traceText += fmt.Sprintf(" [%d of %s, %d hosts, follows %t]", len(s.Tasks), s.Size, len(s.Tasks[0].Hosts),
				s.WaitsForPrevious)
		}
		traceText += "\n"
	}
	return traceText
}

func TestResizedTasksShareOneStageWithGangOrMaxParallel(t *testing.T) {
	for setting, stages := range map[string]int{`"priority": 1`: 2, `"gang": true`: 1, `"max_parallel": 1`: 1} {
		job := parseTrace(t, `{"heddle_trace": 1, "id": "app-1", "submitted": "2024-01-01T00:00:00Z", `+setting+
			`, "tasks": [{"resources": {"cpu": 1, "mem_mib": 512}, "seconds": [2]}, `+
			` {"resources": {"cpu": 2, "mem_mib": 256}, "seconds": [2, 2]}]}`).Jobs[0]
		if size := job.Stages[0].Size; len(job.Stages) != stages || job.TaskCount() != 3 || stages == 1 && size.String() != "cpu=2 mem=512M" {
			t.Errorf("with %s the stages are %v", setting, job.Stages)
		}
	}
}

func TestSpaceInSWIMNumberIsReported(t *testing.T) {
	w := parseTrace(t, sampleTraces["swim"]+"job2\t70\t10\t1 740 773\t0\t0\n")
	if len(w.Jobs) != 2 || len(w.Skips) != 1 || !strings.Contains(w.Skips[0].Reason, `"1 740 773", is not a number`) {
		t.Errorf("%d jobs, and skipped %v", len(w.Jobs), w.Skips)
	}
}

func TestReadParsesEachFormat(t *testing.T) {
	const sls = `j of user in "q" at 0s, limit 0s: [2 of cpu=1 mem=1G, 1 hosts, follows false] ` +
		`[1 of cpu=1 mem=4G, 0 hosts, follows true]` + "\n"
	for format, expected := range map[string]struct {
		summary      string
		firstRunTime time.Duration
	}{
		"swf": {`8 of user in "" at 0s, limit 31s: [1 of cpu=2 mem=2M, 0 hosts, follows false]` + "\n" +
			`7 of user3 in "queue1" at 1m0s, limit 2m0s: [1 of cpu=4 mem=8M, 0 hosts, follows false]` + "\n", 30 * time.Second},
		"swim": {`job0 of user in "" at 0s, limit 0s: [3 of cpu=1 mem=1G, 3 hosts, follows false] ` +
			`[3 of cpu=1 mem=1G, 0 hosts, follows true]` + "\n" +
			`job1 of user in "" at 11s, limit 0s: [1 of cpu=1 mem=1G, 0 hosts, follows false]` + "\n", 17 * time.Second},
		"sls":   {sls + sls, 2500 * time.Millisecond},
		"rumen": {`j of ann in "" at 0s, limit 0s: [1 of cpu=1 mem=2G, 2 hosts, follows false]` + "\n", 2 * time.Second},
		"heddle": {`app-1 of ann in "root.q" at 0s, limit 1h0m0s: ` +
			`[2 of cpu=0.5 mem=64M fpga=1, 0 hosts, follows false]` + "\n", 1500 * time.Millisecond},
	} {
		w := parseTrace(t, sampleTraces[format])
		runTimeError := (w.Jobs[0].Stages[0].Tasks[0].RunTime - expected.firstRunTime).Abs()
		isRunTimeWrong := runTimeError > 0 && (format != "swim" || runTimeError > expected.firstRunTime*3/10)
		if w.Format != format || w.SkippedCount != 0 || summarizeWorkload(w) != expected.summary || isRunTimeWrong {
			t.Errorf("%s was parsed as %s, with skipped rows %v and a run time error of %s:\n%s",
				format, w.Format, w.Skips, runTimeError, summarizeWorkload(w))
		}
	}
}

func TestEncodingAndWhitespaceDoNotChangeJobs(t *testing.T) {
	for format, traceText := range sampleTraces {
		utf16Text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(traceText)
		variants := []string{
			strings.ReplaceAll(traceText, "\n", "\r\n"), "\ufeff" + traceText, "\n \n" +
				strings.ReplaceAll(traceText, "\n", " \n\n"),
			strings.TrimSpace(traceText), utf16Text,
		}
		for _, variant := range variants {
			if actual := parseTrace(t, variant); !reflect.DeepEqual(actual.Jobs, parseTrace(t, traceText).Jobs) ||
				actual.SkippedCount != 0 {
				t.Errorf("%s encoded as %.30q was parsed as\n%s%v", format, variant, summarizeWorkload(actual), actual.Skips)
			}
		}
	}
}

func TestInvalidRowsAreCountedAndListed(t *testing.T) {
	for inputText, expected := range map[string]SkippedRow{
		sampleTraces["swf"] + "9 1 0 -1 1 -1 -1 1 10 -1 1 1 1 -1 -1 1 -1 -1": {
			"line 4", "the run time of task 0 is missing or outside the range 0s to 100 years",
		},
		sampleTraces["swf"] + "9 1 0 1 9e18 -1 -1 1 10 -1 1 1 1 -1 -1 1 -1 -1": {
			"line 4", "invalid processor count: allocated 9e+18, requested 1; expected 1 to 17179869",
		},
		sampleTraces["swf"] + "9 1 0": {
			"line 4", "the row has 3 columns, expected 18 for SWF or 6 for SWIM",
		},
		sampleTraces["swim"] + "job2 1 1 many 0 0": {
			"line 3", `column 4, "many", is not a number`,
		},
		sampleTraces["swim"] + "job2 1 1 1e30 0 0": {
			"line 3", "invalid sizes: input=1e+30, shuffle=0, output=0 bytes; " +
				"they must be non-negative and yield at most 2000000 tasks",
		},
		sampleTraces["sls"] + `{"job.start.ms": 0, "job.tasks": []}`: {
			"object 3", "the job has 0 executed tasks, expected at least 1",
		},
		sampleTraces["sls"] + `{"job.start.ms": 0, "job.tasks": 7}`: {
			"object 3", "the field job.tasks is a JSON number, expected an array",
		},
		sampleTraces["heddle"] + `{"heddle_trace": 99}`: {
			"object 2", "heddle_trace is 99, expected at most 1; upgrade Heddle",
		},
	} {
		if w := parseTrace(t, inputText); w.SkippedCount != 1 || w.Skips[0] != expected {
			t.Errorf("the skipped rows are %v, expected %v", w.Skips, expected)
		}
	}
}

func TestInvalidTraceIsRejectedWithCause(t *testing.T) {
	for inputText, expected := range map[string]string{
		"":                                 "the file has no rows",
		"; head\r1 2 3\r":                  "line 1 has a carriage return",
		"hello world":                      "line 1: the row has 2 columns",
		sampleTraces["sls"] + `{"job.id":`: "object 3 is not valid JSON",
		strings.Repeat("x", 1<<20):         "line 1 is longer than 64 KiB",
	} {
		_, err := Read(strings.NewReader(inputText))
		testutil.AssertError(t, err, expected)
	}
}

func TestReadPublicTraces(t *testing.T) {
	for name, expected := range map[string][2]int{
		"hpc2n.swf": {3170, 3170}, "FB-2009_samples_24_times_1hr_0.tsv": {5894, 205_713},
		"sls-inputsls.json": {2, 5}, "rumen-2jobs2min.json": {2, 192},
	} {
		data := testutil.Must(os.ReadFile(testutil.GetDataPath(t, "traces/"+name)))
		w := parseTrace(t, string(data))
		taskCount := w.SkippedCount
		for i := range w.Jobs {
			taskCount += len(w.Jobs[i].Stages[0].Tasks)
		}
		if actual := [2]int{len(w.Jobs) + w.SkippedCount, taskCount}; actual != expected {
			t.Errorf("%s has %v rows and first-stage tasks, expected %v", name, actual, expected)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, inputText := range sampleTraces {
		f.Add([]byte(inputText))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		w, err := Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		var lastSubmitTime messages.Duration
		for i := range w.Jobs {
			if job := &w.Jobs[i]; job.Submit < lastSubmitTime || job.validate() != nil || len(job.Stages[0].Tasks) == 0 {
				t.Fatalf("job %d is %+v", i, job)
			}
			lastSubmitTime = w.Jobs[i].Submit
		}
	})
}

func TestUnbalancedBracketIsRejected(t *testing.T) {
	const job = `{"job.start.ms": 0, "job.tasks": [{"duration.ms": 1000}]}`
	for inputText, expectedError := range map[string]string{
		job + job + "\n":              "",
		"[" + job + "," + job + "]\n": "",
		job + "}" + job:               "value after object 1",
		"[" + job + "][" + job + "]":  "value after object 1",
		"[" + job + "," + job:         "is unterminated after object 2",
	} {
		workload, err := Read(strings.NewReader(inputText))
		if expectedError != "" {
			testutil.AssertError(t, err, expectedError)
			continue
		}
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "the job count of "+inputText, len(workload.Jobs), 2)
	}
}
