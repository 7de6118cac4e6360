package client

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
)

// encodeBody returns a request's body as JSON. It rejects a string that is not UTF-8, whose bytes
// json.Marshal would replace with U+FFFD.
func encodeBody(body any) ([]byte, error) {
	if body == nil {
		return nil, nil
	}
	data, err := jsonv2.Marshal(body, json.DefaultOptionsV1(), json.ReportErrorsWithLegacySemantics(false), jsontext.AllowInvalidUTF8(false))
	if syntaxErr, found := errors.AsType[*jsontext.SyntacticError](err); found {
		message := fmt.Sprintf("the request's string at %.200q is not valid UTF-8; convert or escape its bytes", syntaxErr.JSONPointer)
		return nil, &Error{CodeInvalid, message}
	}
	return data, err
}
