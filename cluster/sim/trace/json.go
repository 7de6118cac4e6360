package trace

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// readJSON reads a sequence of top-level objects, or one array of them.
func (w *Workload) readJSON(reader *bufio.Reader) error {
	input := &io.LimitedReader{R: reader, N: maxObjectBytes}
	decoder := jsontext.NewDecoder(input, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	isInArray := decoder.PeekKind() == jsontext.KindBeginArray
	if isInArray {
		_, _ = decoder.ReadToken() // The token is the bracket that PeekKind reported.
	}
	objectCount := 0
	for hasNextValue(decoder) {
		objectCount++
		object, err := decoder.ReadValue()
		if input.N == 0 {
			return fmt.Errorf("object %d exceeds the size limit of %d MiB; remove that job from the trace",
				objectCount, maxObjectBytes>>20)
		} else if err != nil {
			return fmt.Errorf("object %d is not valid JSON (%w); correct it, or truncate the file before it",
				objectCount, err)
		}
		input.N = maxObjectBytes
		job, rowErr := w.parseJSONJob(object)
		if errors.Is(rowErr, errNotAJob) {
			continue
		}
		if err := w.addJob("object "+strconv.Itoa(objectCount), job, rowErr); err != nil {
			return err
		}
	}
	// The loop also ends at a syntax error, after which the remaining jobs would be lost silently.
	if isInArray {
		if _, err := decoder.ReadToken(); err != nil {
			return fmt.Errorf("the JSON array is unterminated after object %d (%w); the file may be truncated",
				objectCount, err)
		}
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("the JSON value after object %d is not an object; use one array, or a sequence of objects", objectCount)
	}
	return nil
}

// hasNextValue reports whether the next token begins a value. It is false at EOF and at a syntax error.
func hasNextValue(decoder *jsontext.Decoder) bool {
	kind := decoder.PeekKind()
	return kind != jsontext.KindInvalid && kind != jsontext.KindEndArray && kind != jsontext.KindEndObject
}

// errNotAJob is returned for the optional node description object of an SLS file.
var errNotAJob = errors.New("the JSON object does not describe a job")

func (w *Workload) parseJSONJob(object json.RawMessage) (Job, error) {
	var formatKeys struct {
		SLS    json.RawMessage `json:"job.tasks"`
		Nodes  json.RawMessage `json:"num.nodes"`
		Rumen  json.RawMessage `json:"mapTasks"`
		Heddle int             `json:"heddle_trace"`
	}
	switch err := json.Unmarshal(object, &formatKeys); {
	case err != nil:
		return Job{}, fmt.Errorf("the JSON value %.40q is not a job object", []byte(object))
	case formatKeys.SLS != nil:
		w.Format = "sls"
		return decodeAndConvert(object, w.convertSLSJob)
	case formatKeys.Rumen != nil:
		w.Format = "rumen"
		return decodeAndConvert(object, w.convertRumenJob)
	case formatKeys.Heddle > exportVersion:
		return Job{}, fmt.Errorf("heddle_trace is %d, expected at most %d; upgrade Heddle", formatKeys.Heddle, exportVersion)
	case formatKeys.Heddle != 0:
		w.Format = "heddle"
		return decodeAndConvert(object, (*ExportedJob).convertToJob)
	case formatKeys.Nodes != nil:
		return Job{}, errNotAJob
	}
	return Job{}, errors.New("the object has none of the keys job.tasks, mapTasks and heddle_trace")
}

// describeJSONType returns the JSON type that decodes into goType, with its article.
func describeJSONType(goType reflect.Type) string {
	switch goType.Kind() {
	case reflect.Slice, reflect.Array:
		return "an array"
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "a boolean"
	}
	return "a number"
}

func decodeAndConvert[Record any](object json.RawMessage, convertRecord func(*Record) (Job, error)) (Job, error) {
	var record Record
	if err := json.Unmarshal(object, &record); err != nil {
		if typeError, found := errors.AsType[*json.UnmarshalTypeError](err); found {
			return Job{}, fmt.Errorf("the field %s is a JSON %s, expected %s",
				typeError.Field, typeError.Value, describeJSONType(typeError.Type))
		}
		return Job{}, err
	}
	return convertRecord(&record)
}

// lenientNumber is a JSON number that may be quoted as a string.
type lenientNumber float64

func (l *lenientNumber) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(bytes.Trim(data, `"`), (*float64)(l))
}

func buildTaskSize(mem, cores lenientNumber) messages.Resources {
	clampAmount := func(amount lenientNumber) int64 { return int64(min(max(amount, -1), messages.MaxAmount+1)) }
	return messages.Resources{
		CPU: cmp.Or(messages.Millicores(clampAmount(cores*1000)), defaultTaskSize.CPU),
		Mem: cmp.Or(messages.MiB(clampAmount(mem)), defaultTaskSize.Mem),
	}
}

type slsRecord struct {
	ID    json.RawMessage `json:"job.id"`
	Start *lenientNumber  `json:"job.start.ms"`
	Queue string          `json:"job.queue.name"`
	User  string          `json:"job.user"`
	Count lenientNumber   `json:"job.count"`
	Tasks []struct {
		Count          lenientNumber  `json:"count"`
		Host           string         `json:"container.host"`
		Start          lenientNumber  `json:"container.start.ms"`
		End            *lenientNumber `json:"container.end.ms"`
		Duration       *lenientNumber `json:"duration.ms"`
		DurationMillis *lenientNumber `json:"container.duration.ms"`
		Type           string         `json:"container.type"`
		Mem            lenientNumber  `json:"container.memory-mb"`
		Cores          lenientNumber  `json:"container.vcores"`
	} `json:"job.tasks"`
}

func (w *Workload) convertSLSJob(record *slsRecord) (Job, error) {
	if record.Start == nil {
		return Job{}, errors.New("the required field job.start.ms is missing")
	}
	job := Job{
		Name: string(bytes.Trim(record.ID, `"`)), User: messages.UserName(record.User), Queue: messages.QueuePath(record.Queue),
		Submit: convertDuration(float64(*record.Start), time.Millisecond),
	}
	var count lenientNumber
	for _, isReduce := range []bool{false, true} {
		for _, t := range record.Tasks {
			if (t.Type == "reduce") != isReduce {
				continue
			}
			task := Task{RunTime: -1}
			if duration := cmp.Or(t.Duration, t.DurationMillis); duration != nil {
				task.RunTime = convertDuration(float64(*duration), time.Millisecond)
			} else if t.End != nil {
				task.RunTime = convertDuration(float64(*t.End-t.Start), time.Millisecond)
			}
			if t.Host != "" && !isReduce {
				task.Hosts = []Host{w.internHost(t.Host)}
			}
			count += max(t.Count, 1)
			if count > messages.MaxTasks {
				return Job{}, fmt.Errorf("the job has at least %.0f tasks (limit %d)", count, messages.MaxTasks)
			}
			for range int(max(t.Count, 1)) {
				job.addTask(buildTaskSize(t.Mem, t.Cores), isReduce, task)
			}
		}
	}
	if record.Count > MaxJobs || record.Count*count > MaxTasks {
		return Job{}, fmt.Errorf("job.count is %g (limit %d), which yields %g tasks (limit %d)",
			record.Count, MaxJobs, record.Count*count, MaxTasks)
	}
	for copies := record.Count; copies >= 2 && job.validate() == nil; copies-- {
		if err := w.addJob("", job, nil); err != nil {
			return Job{}, err
		}
	}
	return job, nil
}

type rumenRecord struct {
	ID         string         `json:"jobID"`
	User       string         `json:"user"`
	Queue      string         `json:"queue"`
	Submit     *lenientNumber `json:"submitTime"`
	Maps       []rumenTask    `json:"mapTasks"`
	Reduces    []rumenTask    `json:"reduceTasks"`
	Properties struct {
		MapMem      lenientNumber `json:"mapreduce.map.memory.mb"`
		MapCores    lenientNumber `json:"mapreduce.map.cpu.vcores"`
		ReduceMem   lenientNumber `json:"mapreduce.reduce.memory.mb"`
		ReduceCores lenientNumber `json:"mapreduce.reduce.cpu.vcores"`
	} `json:"jobProperties"`
}

type rumenTask struct {
	PreferredLocations []struct {
		Layers []string `json:"layers"`
	} `json:"preferredLocations"`
	Attempts []struct {
		Host       string        `json:"hostName"`
		Start      lenientNumber `json:"startTime"`
		FinishTime lenientNumber `json:"finishTime"`
	} `json:"attempts"`
}

func (w *Workload) convertRumenJob(record *rumenRecord) (Job, error) {
	if record.Submit == nil {
		return Job{}, errors.New("the required field submitTime is missing")
	}
	job := Job{
		Name: record.ID, User: messages.UserName(record.User), Queue: messages.QueuePath(record.Queue),
		Submit: convertDuration(float64(*record.Submit), time.Millisecond),
	}
	addTasks := func(tasks []rumenTask, size messages.Resources, isReduce bool) {
		for _, t := range tasks {
			if len(t.Attempts) == 0 {
				continue // The job ended before this task started.
			}
			lastAttempt := t.Attempts[len(t.Attempts)-1]
			task := Task{RunTime: convertDuration(float64(lastAttempt.FinishTime-lastAttempt.Start), time.Millisecond)}
			for _, location := range t.PreferredLocations {
				if len(location.Layers) > 0 {
					task.Hosts = append(task.Hosts, w.internHost(location.Layers[len(location.Layers)-1]))
				}
			}
			if task.Hosts == nil && lastAttempt.Host != "" && !isReduce {
				task.Hosts = []Host{w.internHost(lastAttempt.Host)}
			}
			job.addTask(size, isReduce, task)
		}
	}
	addTasks(record.Maps, buildTaskSize(record.Properties.MapMem, record.Properties.MapCores), false)
	addTasks(record.Reduces, buildTaskSize(record.Properties.ReduceMem, record.Properties.ReduceCores), true)
	return job, nil
}
