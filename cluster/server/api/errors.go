package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

var httpStatusByCode = map[client.Code]int{
	client.CodeInvalid:         http.StatusBadRequest,
	client.CodeUnauthenticated: http.StatusUnauthorized,
	client.CodeForbidden:       http.StatusForbidden,
	client.CodeNotFound:        http.StatusNotFound,
	client.CodeConflict:        http.StatusConflict,
	client.CodeLimit:           http.StatusTooManyRequests,
	client.CodeRateLimited:     http.StatusTooManyRequests,
	client.CodeUnavailable:     http.StatusServiceUnavailable,
	client.CodeReadOnly:        http.StatusInsufficientStorage,
	client.CodeUnanswered:      http.StatusGatewayTimeout,
}

// httpError is a client.Error with its HTTP status.
type httpError struct {
	Code    client.Code `json:"code"`
	Message string      `json:"message"`
	status  int
}

func (p *httpError) Error() string  { return p.Message }
func (p *httpError) GetStatus() int { return p.status }

// installErrorFormat makes huma's validation errors use the API's error format. The hook huma.NewError is global.
var installErrorFormat = sync.OnceFunc(func() { huma.NewError = newValidationError })

func newValidationError(status int, message string, details ...error) huma.StatusError {
	const maxDetailCount = 5
	var causes []string
	for _, detail := range details[:min(len(details), maxDetailCount)] {
		if errorDetail, found := errors.AsType[*huma.ErrorDetail](detail); found {
			causes = append(causes, fmt.Sprintf("%.100s: %.300s", errorDetail.Location, errorDetail.Message))
		} else if detail != nil {
			causes = append(causes, detail.Error())
		}
	}
	rejection := &httpError{Code: client.CodeInvalid, Message: cmp.Or(strings.Join(causes, "; "), message), status: status}
	switch {
	case status == http.StatusUnprocessableEntity:
		rejection.status = http.StatusBadRequest
	case status == http.StatusRequestEntityTooLarge:
		rejection.Code, rejection.Message = client.CodeLimit, message+"; split it"
	case status >= http.StatusInternalServerError:
		rejection.Code = client.CodeInternal
	}
	return rejection
}

func toHTTPError(err error) *httpError {
	if httpErr, found := errors.AsType[*httpError](err); found {
		return httpErr
	}
	code := client.CodeOf(err)
	if failure, found := errors.AsType[*messages.Failure](err); found {
		code = client.Code(failure.Code)
	}
	switch {
	case code == client.Code(messages.CodeEnded):
		code = client.CodeConflict
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		code = client.CodeUnanswered
	}
	return &httpError{
		Code: cmp.Or(code, client.CodeInternal), Message: err.Error(),
		status: cmp.Or(httpStatusByCode[code], http.StatusInternalServerError),
	}
}

// GetErrorCode returns the code with which the API reports err.
func GetErrorCode(err error) client.Code { return toHTTPError(err).Code }

// GetHTTPStatus returns the HTTP status code for err.
func GetHTTPStatus(err error) int { return toHTTPError(err).status }

// WriteError writes err as a JSON error response.
func WriteError(w http.ResponseWriter, err error) {
	rejection := toHTTPError(err)
	switch rejection.Code {
	case client.CodeUnauthenticated:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case client.CodeRateLimited, client.CodeUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(rejection.status)
	_ = json.NewEncoder(w).Encode(rejection) // The write fails only if the client has disconnected.
}

// HasCode reports whether err is a *messages.Failure with the given code.
func HasCode(err error, code messages.Code) bool {
	failure, found := errors.AsType[*messages.Failure](err)
	return found && failure.Code == code
}
