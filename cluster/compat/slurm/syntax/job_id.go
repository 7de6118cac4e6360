package syntax

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// JobID is a numeric Slurm job id. Job app-41 has the id 41, and element 3 of that array has the id 41000000003.
type JobID int64

// elementIDFactor separates the ids of jobs from those of array elements.
const elementIDFactor = 1_000_000_000

const appIDPrefix = "app-"

// ConvertAppID returns the Slurm id of the job id, or zero if id is malformed.
func ConvertAppID(id client.AppID) JobID {
	number, _ := strconv.ParseInt(strings.TrimPrefix(string(id), appIDPrefix), 10, 64)
	return JobID(number)
}

// GetAppID returns the Heddle id of the job.
func (id JobID) GetAppID() client.AppID { return client.AppID(appIDPrefix + id.String()) }

// GetElementID returns the numeric id of the element with index in the array id.
func (id JobID) GetElementID(index ArrayIndex) JobID { return id*elementIDFactor + JobID(index) }

func (id JobID) String() string { return strconv.FormatInt(int64(id), 10) }

// JobReference identifies a job, some elements of an array, or a step.
type JobReference struct {
	Job JobID
	// Indices is nil if the reference is to the whole job.
	Indices []ArrayIndex
	// Step is the text after the dot: a number, "batch", or empty.
	Step string
}

// ParseJobReference parses N, N_INDEX, N_[RANGES], N_* or the numeric id of an element, with an optional .STEP.
func ParseJobReference(referenceText string) (JobReference, error) {
	syntaxErr := fmt.Errorf("invalid job id %.100q; expected one such as 41, 41_3 or 41_[2-5]", referenceText)
	jobText, step, _ := strings.Cut(referenceText, ".")
	numberText, indexText, hasIndices := strings.Cut(jobText, "_")
	number, err := strconv.ParseUint(numberText, 10, 63)
	if err != nil || number == 0 || hasIndices && number >= elementIDFactor {
		return JobReference{}, syntaxErr
	}
	reference := JobReference{Job: JobID(number), Step: step}
	if number >= elementIDFactor {
		reference.Job = JobID(number / elementIDFactor)
		reference.Indices = []ArrayIndex{ArrayIndex(number % elementIDFactor)}
	}
	if hasIndices && indexText != "*" {
		array, err := ParseArray(indexText)
		if err != nil {
			return JobReference{}, syntaxErr
		}
		reference.Indices = array.Indices
	}
	return reference, nil
}

// ParseJobReferences parses lists of references, which are separated by white space or by commas outside brackets.
func ParseJobReferences(lists ...string) ([]JobReference, error) {
	var references []JobReference
	referenceText := strings.Join(lists, ",") + ","
	start, isInBrackets := 0, false
	for index, character := range []byte(referenceText) {
		if character == '[' || character == ']' {
			isInBrackets = character == '['
		}
		isSeparator := strings.IndexByte(", \t\n", character) >= 0 && !isInBrackets
		if !isSeparator && index < len(referenceText)-1 {
			continue
		}
		if index > start {
			reference, err := ParseJobReference(referenceText[start:index])
			if err != nil {
				return nil, err
			}
			references = append(references, reference)
		}
		start = index + 1
	}
	return references, nil
}

func (r JobReference) String() string {
	referenceText := r.Job.String()
	switch {
	case len(r.Indices) == 1:
		referenceText += "_" + FormatIndices(r.Indices)
	case len(r.Indices) > 1:
		referenceText += "_[" + FormatIndices(r.Indices) + "]"
	}
	if r.Step != "" {
		referenceText += "." + r.Step
	}
	return referenceText
}
