package rpc

import (
	"cmp"
	"errors"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
)

// YARN's exception classes.
const (
	classYARN                ipc.Class = "org.apache.hadoop.yarn.exceptions.YarnException"
	classApplicationNotFound ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException"
	classAttemptNotFound     ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException"
	classMasterNotRegistered ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException"
	classInvalidRequest      ipc.Class = "org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException"
	classInvalidLabel        ipc.Class = "org.apache.hadoop.yarn.exceptions.InvalidLabelResourceRequestException"
	classInvalidRelease      ipc.Class = "org.apache.hadoop.yarn.exceptions.InvalidContainerReleaseException"
)

var classByCode = map[client.Code]ipc.Class{
	client.CodeUnauthenticated: ipc.ClassInvalidToken,
	client.CodeForbidden:       ipc.ClassAccessControl,
	client.CodeRateLimited:     ipc.ClassRetriable,
}

// convertError returns the exception that err wraps, which a handler creates with ipc.NewException, or else the
// exception for err's code. retryClass is the class for an unavailable server or a missing response.
func convertError(err error, retryClass ipc.Class) *ipc.Exception {
	if exception, found := errors.AsType[*ipc.Exception](err); found {
		return exception
	}
	code := api.GetErrorCode(err)
	class := cmp.Or(classByCode[code], classYARN)
	if code == client.CodeUnavailable || code == client.CodeUnanswered {
		class = retryClass
	}
	// A revoked token must not keep its connection.
	return &ipc.Exception{Class: class, Message: err.Error(), IsFatal: code == client.CodeUnauthenticated}
}

// newUnsupportedError returns an exception of class that names feature. A cluster of several servers uses an unchecked
// exception instead, because its clients respond to class by failing over until their attempts are exhausted.
func (s *service) newUnsupportedError(class ipc.Class, feature string) error {
	if len(s.Status().Servers) > 1 {
		class = "java.lang.UnsupportedOperationException"
	}
	return ipc.NewException(class, "Heddle does not support %s", feature)
}

// convertNotFound returns an exception of class if err has the code not_found, and otherwise err.
func convertNotFound(err error, class ipc.Class) error {
	if err != nil && api.GetErrorCode(err) == client.CodeNotFound {
		return ipc.NewException(class, "%v", err)
	}
	return err
}
