package api

import (
	"bytes"
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxObjectCount = 100_000
	maxValueCount  = messages.MaxTasks + maxObjectCount
)

// decodeOptions accept the same input as encoding/json, including duplicate names and names in any letter case, except
// for invalid UTF-8 and unknown fields. A misspelled limit is thus an error instead of being ignored.
var decodeOptions = json.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	jsonv1.ReportErrorsWithLegacySemantics(false),
	jsontext.AllowInvalidUTF8(false),
	json.RejectUnknownMembers(true),
)

// decodeRequestBody decodes data into destination. Its errors name JSON fields and types, not Go types.
func decodeRequestBody(data []byte, destination any) error {
	if err := checkValueCount(data); err != nil {
		return err
	}
	err := json.Unmarshal(data, destination, decodeOptions)
	if err == nil {
		return nil
	}
	// A syntax error anywhere in the body takes precedence over a mismatch with destination.
	syntaxErr := json.Unmarshal(data, new(jsontext.Value), jsontext.AllowDuplicateNames(true),
		jsontext.AllowInvalidUTF8(true))
	if parseErr, found := errors.AsType[*jsontext.SyntacticError](syntaxErr); found {
		return fmt.Errorf("invalid JSON at byte offset %d: %w", parseErr.ByteOffset, parseErr.Err)
	}
	if mismatch, found := errors.AsType[*json.SemanticError](err); found {
		return describeMismatch(mismatch)
	}
	return cmp.Or(CheckJSONEncoding(data), err)
}

// describeMismatch returns an error that names the JSON field of mismatch and the expected type.
func describeMismatch(mismatch *json.SemanticError) error {
	if errors.Is(mismatch, json.ErrUnknownName) {
		return fmt.Errorf("unknown field %.100q", mismatch.JSONPointer.LastToken())
	}
	field := cmp.Or(strings.Join(slices.Collect(mismatch.JSONPointer.Tokens()), "."), "the body")
	if mismatch.Err != nil && !errors.Is(mismatch, strconv.ErrSyntax) && !errors.Is(mismatch, strconv.ErrRange) {
		return fmt.Errorf("%.100s: %w", field, mismatch.Err)
	}
	expected := "a number in the field's range, and an integer if it is a count"
	switch mismatch.GoType.Kind() {
	case reflect.Slice:
		expected = "an array"
	case reflect.Map, reflect.Struct:
		expected = "an object"
	case reflect.String:
		expected = "a string"
	case reflect.Bool:
		expected = "true or false"
	}
	return fmt.Errorf("%.100s is a JSON %s; expected %s", field, jsonKindNames[mismatch.JSONKind], expected)
}

var jsonKindNames = map[jsontext.Kind]string{
	'n': "null", 'f': "boolean", 't': "boolean", '"': "string", '0': "number", '{': "object", '[': "array",
}

// checkValueCount limits the number of JSON values in data to bound the decoded size. A length limit is insufficient:
// three bytes of JSON can decode to a struct of hundreds of bytes.
func checkValueCount(data []byte) error {
	valueCount, objectCount, isInString := 0, 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			isInString = !isInString
		case isInString && c == '\\':
			i++
		case isInString:
		case c == ',':
			valueCount++
		case c == '{':
			objectCount++
		}
	}
	if valueCount > maxValueCount || objectCount > maxObjectCount {
		return fmt.Errorf("the body has %d values (limit %d) and %d objects (limit %d); split it",
			valueCount, maxValueCount, objectCount, maxObjectCount)
	}
	return nil
}

// CheckJSONEncoding rejects invalid UTF-8 and unpaired surrogate escapes, both of which encoding/json
// replaces with U+FFFD. data must be otherwise valid JSON.
func CheckJSONEncoding(data []byte) error {
	_, err := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true)).ReadValue()
	if parseErr, found := errors.AsType[*jsontext.SyntacticError](err); found {
		return messages.Invalid("the string at %.200q (byte offset %d) is not valid UTF-8, or has an unpaired surrogate; "+
			"convert or escape its bytes", parseErr.JSONPointer, parseErr.ByteOffset)
	}
	return err
}
