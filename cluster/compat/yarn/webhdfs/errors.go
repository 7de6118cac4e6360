package webhdfs

import (
	"errors"
	"net/http"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
)

// exceptionClass is the name of the Java class that Hadoop's client throws for an error.
type exceptionClass string

const (
	classAccessControl   exceptionClass = "org.apache.hadoop.security.AccessControlException"
	classAlreadyExists   exceptionClass = "org.apache.hadoop.fs.FileAlreadyExistsException"
	classFileNotFound    exceptionClass = "java.io.FileNotFoundException"
	classIllegalArgument exceptionClass = "java.lang.IllegalArgumentException"
	classIO              exceptionClass = "java.io.IOException"
	classNotEmpty        exceptionClass = "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException"
	classQuotaExceeded   exceptionClass = "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException"
	classRetriable       exceptionClass = "org.apache.hadoop.ipc.RetriableException"
	classStandby         exceptionClass = "org.apache.hadoop.ipc.StandbyException"
	classUnsupported     exceptionClass = "java.lang.UnsupportedOperationException"
)

var classByCode = map[client.Code]exceptionClass{
	client.CodeUnauthenticated: classAccessControl,
	client.CodeForbidden:       classAccessControl,
	client.CodeConflict:        classAlreadyExists,
	client.CodeNotFound:        classFileNotFound,
	client.CodeInvalid:         classIllegalArgument,
	client.CodeLimit:           classQuotaExceeded,
	client.CodeRateLimited:     classRetriable,
	client.CodeUnavailable:     classStandby,
	client.CodeUnanswered:      classStandby,
}

// remoteError overrides the class that classByCode gives an error.
type remoteError struct {
	class exceptionClass
	error
}

func (e *remoteError) Unwrap() error { return e.error }

// writeError writes err as a RemoteException.
func writeError(w http.ResponseWriter, _ *http.Request, err error) {
	class, isMapped := classByCode[api.GetErrorCode(err)]
	if override, found := errors.AsType[*remoteError](err); found {
		class = override.class
	} else if !isMapped {
		class = classIO
	}
	status := api.GetHTTPStatus(err)
	if status == http.StatusUnauthorized {
		status = http.StatusForbidden // Hadoop's client discards the body of a response with status 401.
	}
	writeJSON(w, status, jsonObject{"RemoteException": jsonObject{
		"exception": class[strings.LastIndexByte(string(class), '.')+1:], "javaClassName": class,
		"message": err.Error(),
	}})
}
