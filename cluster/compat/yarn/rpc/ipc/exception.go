package ipc

import (
	"errors"
	"fmt"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

// Class is the name of a Java exception class. The client instantiates it, and its retry policy depends on it.
type Class string

// The exception classes of Hadoop's IPC layer.
const (
	ClassAccessControl   Class = "org.apache.hadoop.security.AccessControlException"
	ClassInvalidToken    Class = "org.apache.hadoop.security.token.SecretManager$InvalidToken"
	ClassNoSuchMethod    Class = "org.apache.hadoop.ipc.RpcNoSuchMethodException"
	ClassNoSuchProtocol  Class = "org.apache.hadoop.ipc.RpcNoSuchProtocolException"
	ClassVersionMismatch Class = "org.apache.hadoop.ipc.RPC$VersionMismatch"
	// ClassMalformed and ClassServerError are unchecked exceptions, because a client of several servers responds to
	// most IOExceptions, such as RpcServerException, by failing over until its attempts are exhausted.
	ClassMalformed   Class = "java.lang.IllegalArgumentException"
	ClassServerError Class = "java.lang.IllegalStateException"
	// ClassRetriable makes a client retry on the same server.
	ClassRetriable Class = "org.apache.hadoop.ipc.RetriableException"
	// ClassStandby makes a client of the ResourceManager fail over. A client of a node does not retry it.
	ClassStandby Class = "org.apache.hadoop.ipc.StandbyException"
	// ClassConnectFailure makes the clients of all protocols retry, on another server if one is configured.
	ClassConnectFailure Class = "java.net.ConnectException"
)

var errorCodes = map[Class]schema.ErrorCode{
	ClassNoSuchMethod:   schema.ErrorCode_ERROR_NO_SUCH_METHOD,
	ClassNoSuchProtocol: schema.ErrorCode_ERROR_NO_SUCH_PROTOCOL,
	ClassServerError:    schema.ErrorCode_ERROR_SERVER,
}

var fatalErrorCodes = map[Class]schema.ErrorCode{
	ClassAccessControl:   schema.ErrorCode_FATAL_UNAUTHORIZED,
	ClassInvalidToken:    schema.ErrorCode_FATAL_UNAUTHORIZED,
	ClassMalformed:       schema.ErrorCode_FATAL_INVALID_HEADER,
	ClassVersionMismatch: schema.ErrorCode_FATAL_VERSION_MISMATCH,
}

// Exception is an error response.
type Exception struct {
	Class   Class
	Message string
	// IsFatal closes the connection after the response, which fails all of its calls.
	IsFatal bool
}

// NewException returns an exception with a formatted message.
func NewException(class Class, format string, args ...any) *Exception {
	return &Exception{Class: class, Message: fmt.Sprintf(format, args...)}
}

func (e *Exception) Error() string { return string(e.Class) + ": " + e.Message }

// convertToException returns the Exception that err wraps, or else a new one with err's text.
func convertToException(err error) *Exception {
	if exception, found := errors.AsType[*Exception](err); found {
		return exception
	}
	if errors.Is(err, errMalformed) {
		return NewException(ClassMalformed, "%v", err)
	}
	return NewException(ClassServerError, "%v", err)
}

func (e *Exception) copyToHeader(header *schema.ResponseHeader) {
	status, codes, code := schema.ResponseStatus_STATUS_ERROR, errorCodes, schema.ErrorCode_ERROR_APPLICATION
	if e.IsFatal {
		status, codes, code = schema.ResponseStatus_STATUS_FATAL, fatalErrorCodes, schema.ErrorCode_FATAL_UNKNOWN
	}
	if classCode, found := codes[e.Class]; found {
		code = classCode
	}
	header.Status, header.ErrorCode = &status, &code
	header.ExceptionClass, header.ErrorMessage = new(string(e.Class)), new(e.Message)
}

// getResponseError returns the exception in header, or nil if it reports success.
func getResponseError(header *schema.ResponseHeader) error {
	if header.GetStatus() == schema.ResponseStatus_STATUS_SUCCESS {
		return nil
	}
	return &Exception{
		Class: Class(header.GetExceptionClass()), Message: header.GetErrorMessage(),
		IsFatal: header.GetStatus() == schema.ResponseStatus_STATUS_FATAL,
	}
}
