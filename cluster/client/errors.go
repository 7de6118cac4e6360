package client

import "errors"

// Code classifies an Error.
type Code string

// The error codes.
const (
	CodeInvalid         Code = "invalid"         // The request is malformed or has an invalid value.
	CodeUnauthenticated Code = "unauthenticated" // The token is missing, unknown, expired or revoked.
	CodeForbidden       Code = "forbidden"       // The caller lacks permission.
	CodeNotFound        Code = "not_found"
	CodeConflict        Code = "conflict"     // The current state does not allow the request.
	CodeLimit           Code = "limit"        // A documented limit was reached.
	CodeRateLimited     Code = "rate_limited" // Too many requests; the request was not executed.
	CodeUnavailable     Code = "unavailable"  // No server is active; the request was not executed.
	CodeReadOnly        Code = "read_only"    // The cluster cannot store changes; the request was not executed.
	CodeUnanswered      Code = "unanswered"   // No response arrived; the request may have been executed.
	CodeInternal        Code = "internal"
)

// Error is an API error response. Message gives the cause and the fix.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// CodeOf returns the Code of the *Error that err wraps, or the empty string if there is none.
func CodeOf(err error) Code {
	if apiError, found := errors.AsType[*Error](err); found {
		return apiError.Code
	}
	return ""
}
