package client

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// untrustedServerError reports a server that could not be authenticated. The request was not sent to it.
type untrustedServerError struct{ error }

func (e untrustedServerError) Unwrap() error { return e.error }

func isUntrustedServer(err error) bool {
	_, found := errors.AsType[untrustedServerError](err)
	return found
}

// retryAfterError is an API error whose response had a Retry-After header.
type retryAfterError struct {
	apiError          *Error
	earliestRetryTime time.Time
}

func (e retryAfterError) Error() string { return e.apiError.Error() }
func (e retryAfterError) Unwrap() error { return e.apiError }

// attachRetryAfter wraps apiError with the time in header's Retry-After, which is a number of seconds or a date.
func attachRetryAfter(apiError *Error, header http.Header) error {
	value := header.Get("Retry-After")
	seconds, err := strconv.ParseUint(value, 10, 31)
	if err == nil {
		return retryAfterError{apiError, time.Now().Add(time.Duration(seconds) * time.Second)}
	}
	date, err := http.ParseTime(value)
	if err == nil {
		return retryAfterError{apiError, date}
	}
	return apiError
}

// serverFailure is the latest failure of one server within a call.
type serverFailure struct {
	err               error
	earliestRetryTime time.Time
}

// failureLog records the failures of one call, and determines whether to retry and on which server.
type failureLog struct {
	serverFailures []serverFailure
	// noResponseError is retained, so that a later "not executed" error cannot hide that the request may have been
	// executed.
	noResponseError error
	// latestAPIError is the latest error other than an untrustedServerError.
	latestAPIError error
}

func (l *failureLog) recordFailure(serverIndex int64, err error) {
	failure := serverFailure{err: err}
	if retryAfterErr, found := errors.AsType[retryAfterError](err); found {
		failure = serverFailure{retryAfterErr.apiError, retryAfterErr.earliestRetryTime}
	}
	l.serverFailures[serverIndex] = failure
	if CodeOf(err) == CodeUnanswered {
		l.noResponseError = failure.err
	}
	if !isUntrustedServer(err) {
		l.latestAPIError = failure.err
	}
}

// mayCallServer reports whether the server at serverIndex has no unexpired Retry-After delay.
func (l *failureLog) mayCallServer(serverIndex int64) bool {
	return !l.serverFailures[serverIndex].earliestRetryTime.After(time.Now())
}

// mayRetryBefore reports whether any trusted server may be called again before deadline.
func (l *failureLog) mayRetryBefore(deadline time.Time) bool {
	return time.Now().Before(deadline) && slices.ContainsFunc(l.serverFailures, func(failure serverFailure) bool {
		return !isUntrustedServer(failure.err) && failure.earliestRetryTime.Before(deadline)
	})
}

// getError returns the error that the call reports. It includes the error of each untrusted server.
func (l *failureLog) getError() error {
	apiError := cmp.Or(l.noResponseError, l.latestAPIError)
	causes := []error{apiError}
	for _, failure := range l.serverFailures {
		if isUntrustedServer(failure.err) {
			causes = append(causes, failure.err)
		}
	}
	if len(causes) == 1 {
		return apiError
	}
	return errors.Join(causes...)
}
