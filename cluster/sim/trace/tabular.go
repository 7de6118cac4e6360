package trace

import (
	"bufio"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	swfColumns  = 18
	swimColumns = 6
)

func (w *Workload) readTable(reader *bufio.Reader) error {
	lines := bufio.NewScanner(reader)
	lines.Buffer(nil, maxRowBytes)
	lineNumber, partials := 0, partialExecutions{}
	for lines.Scan() {
		lineNumber++
		if strings.Contains(strings.TrimSpace(lines.Text()), "\r") {
			return fmt.Errorf("line %d has a carriage return before its end; "+
				"save the file with LF or CRLF line endings", lineNumber)
		}
		fields := strings.Fields(lines.Text())
		if len(fields) == 0 || fields[0][0] == ';' || fields[0][0] == '#' {
			continue
		}
		if w.Format != "swf" && len(fields) != swfColumns && strings.Count(lines.Text(), "\t") >= swimColumns-1 {
			fields = splitSWIMFields(lines.Text())
		}
		if w.Format == "" && len(fields) == swfColumns {
			w.Format = "swf"
		} else if w.Format == "" && len(fields) >= swimColumns && len(fields) <= swimColumns+2 {
			w.Format = "swim"
		}
		var job Job
		rowErr := fmt.Errorf("the row has %d columns, expected %d for SWF or %d for SWIM", len(fields), swfColumns, swimColumns)
		switch {
		case w.Format == "swf" && len(fields) == swfColumns:
			if partials.addRow(lineNumber, fields) {
				continue
			}
			job, rowErr = parseSWFJob(fields)
		case w.Format == "swim" && len(fields) >= swimColumns:
			job, rowErr = parseSWIMJob(fields)
		}
		if err := w.addJob("line "+strconv.Itoa(lineNumber), job, rowErr); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d KiB, so the file is not an SWF or SWIM trace; "+
			"decompress it if it is compressed", lineNumber+1, maxRowBytes>>10)
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return w.addUnsummarizedJobs(partials)
}

func parseNumbers(fields []string, firstColumn int) ([]float64, error) {
	values := make([]float64, len(fields))
	for i, field := range fields {
		value, err := strconv.ParseFloat(field, 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, fmt.Errorf("column %d, %.40q, is not a number", firstColumn+i, field)
		}
		values[i] = value
	}
	return values, nil
}

// A SWIM row has only byte counts. These constants define the model that derives tasks from them.
const (
	blockBytes        = 128 << 20
	bytesPerReduce    = 1 << 30
	bytesPerSecond    = 8 << 20
	startupSeconds    = 5
	blockReplicaCount = 3
	// runTimeJitter is the maximum relative deviation of a task's run time from the time derived from its size.
	runTimeJitter = 0.25
)

// defaultTaskSize is the size of a task whose size is missing from the trace.
var defaultTaskSize = messages.Resources{CPU: messages.Core, Mem: messages.GiB}

// splitSWIMFields splits line only at tabs, so that a space inside a number does not shift the columns.
func splitSWIMFields(line string) (fields []string) {
	for field := range strings.SplitSeq(line, "\t") {
		field = strings.TrimSpace(field)
		if field != "" {
			fields = append(fields, field)
		}
	}
	return fields
}

func parseSWIMJob(fields []string) (Job, error) {
	row, err := parseNumbers(fields[1:swimColumns], 2)
	if err != nil {
		return Job{}, err
	}
	input, shuffle, output := row[2], row[3], row[4]
	mapCount, reduceCount := max(1, math.Ceil(input/blockBytes)), math.Ceil((shuffle+output)/bytesPerReduce)
	if min(input, shuffle, output) < 0 || mapCount+reduceCount > messages.MaxTasks {
		return Job{}, fmt.Errorf("invalid sizes: input=%g, shuffle=%g, output=%g bytes; "+
			"they must be non-negative and yield at most %d tasks", input, shuffle, output, messages.MaxTasks)
	}
	nameHash := fnv.New64a()
	nameHash.Write([]byte(fields[0]))
	random := rand.New(rand.NewPCG(nameHash.Sum64(), 0))
	buildStage := func(count, bytes float64, waitsForPrevious bool) Stage {
		tasks := make([]Task, int(count))
		for i := range tasks {
			seconds := (startupSeconds + bytes/count/bytesPerSecond) * (1 + runTimeJitter*(2*random.Float64()-1))
			tasks[i].RunTime = convertDuration(math.Round(seconds), time.Second)
		}
		return Stage{Size: defaultTaskSize, Tasks: tasks, WaitsForPrevious: waitsForPrevious}
	}
	job := Job{Name: fields[0], Submit: convertDuration(row[0], time.Second), Stages: []Stage{buildStage(mapCount, input, false)}}
	for i := range job.Stages[0].Tasks {
		for range blockReplicaCount {
			if task := &job.Stages[0].Tasks[i]; input > 0 {
				task.Hosts = append(task.Hosts, Host(random.Uint32()))
			}
		}
	}
	if shuffle > 0 {
		job.Stages = append(job.Stages, buildStage(reduceCount, shuffle+output, true))
	}
	return job, nil
}
