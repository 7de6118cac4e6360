//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/rootfs"
)

// Cause is the category of an Error.
type Cause string

// The first five causes are permanent.
const (
	// CauseNotFound means that the registry, repository, tag, file or pinned content does not exist.
	CauseNotFound Cause = "not found"
	// CauseWrongPlatform means that the image has no variant for the node's operating system and CPU.
	CauseWrongPlatform Cause = "wrong platform"
	// CauseDenied means that credentials or file permissions are insufficient, or that a certificate is not trusted.
	CauseDenied Cause = "denied"
	// CauseInvalid means that the reference or the image is malformed or corrupt.
	CauseInvalid Cause = "invalid"
	// CauseTooLarge means that the image exceeds a limit.
	CauseTooLarge Cause = "too large"
	// CauseUnavailable means that an outage, a rate limit or a stall outlasted Options.RetryTimeout. The node is
	// healthy.
	CauseUnavailable Cause = "unavailable"
	// CauseStorage means that the node's disk is full or has failed. The partial image has been discarded.
	CauseStorage Cause = "storage"
)

// Error is a failure of Resolve or Acquire. Its message contains no credential, but can contain text from the image.
type Error struct {
	Cause Cause
	// RetryAfter is the delay that the registry has requested, or zero.
	RetryAfter time.Duration
	Err        error
}

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// IsRetryable reports whether the same request can succeed later, or on another node.
func (e *Error) IsRetryable() bool { return e.Cause == CauseUnavailable || e.Cause == CauseStorage }

// CauseOf returns the cause of the *Error in the chain of err, or "" if there is none.
func CauseOf(err error) Cause {
	if failure, isError := errors.AsType[*Error](err); isError {
		return failure.Cause
	}
	return ""
}

func newError(cause Cause, format string, arguments ...any) *Error {
	return &Error{Cause: cause, Err: fmt.Errorf(format, arguments...)}
}

// storageErrors are the errors for which the node is at fault.
var storageErrors = []error{
	diskcache.ErrStorage, syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.ESTALE, syscall.EMFILE,
	syscall.ENFILE, syscall.ENOMEM,
}

// classifyError returns the cause of any error of this package.
func classifyError(err error) Cause {
	switch {
	case CauseOf(err) != "":
		return CauseOf(err)
	case slices.ContainsFunc(storageErrors, func(target error) bool { return errors.Is(err, target) }):
		return CauseStorage
	case errors.Is(err, rootfs.ErrLimit):
		return CauseTooLarge
	case errors.Is(err, context.Canceled): // The store was closed.
		return CauseUnavailable
	}
	return CauseInvalid
}

// describeFailure converts err to the error that Resolve and Acquire return.
func describeFailure(ctx context.Context, request Request, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := newError(classifyError(err), "image %.300q: %w", request.Reference, err)
	if innerError, isError := errors.AsType[*Error](err); isError {
		failure.RetryAfter = innerError.RetryAfter
	}
	return failure
}
