package env

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
)

const (
	webHDFSPrefix = "/webhdfs/v1"
	maxErrorBytes = 64 << 10
)

// stagedFile is one path in the user's WebHDFS namespace.
type stagedFile struct {
	client *client.Client
	token  token.Token
	path   string
}

// content is a request body that can be sent more than once.
type content struct {
	openReader func() io.ReadCloser
	byteCount  int64
}

// remoteException is the body of a WebHDFS error.
type remoteException struct {
	Class   string `json:"exception"`
	Message string `json:"message"`
}

func (e *remoteException) Error() string { return e.Message }

func hasClass(err error, class string) bool {
	exception, isRemote := errors.AsType[*remoteException](err)
	return isRemote && exception.Class == class
}

// createIfAbsent calls onTransfer before it sends body. It never replaces a file.
func (f stagedFile) createIfAbsent(ctx context.Context, body content, onTransfer func()) error {
	err := f.callAnyServer(ctx, http.MethodGet, url.Values{"op": {"GETFILESTATUS"}}, nil)
	if hasClass(err, "FileNotFoundException") {
		onTransfer()
		// The parameter data skips the redirect, since every server accepts the content.
		err = f.callAnyServer(ctx, http.MethodPut, url.Values{"op": {"CREATE"}, "data": {"true"}}, &body)
	}
	if err != nil && !hasClass(err, "FileAlreadyExistsException") {
		return fmt.Errorf("cannot stage %s: %w", f.path, err)
	}
	return nil
}

// callAnyServer tries each server once, until one of them gives a final response.
func (f stagedFile) callAnyServer(ctx context.Context, method string, query url.Values, body *content) error {
	query.Set("delegation", f.token.EncodeURL())
	var failures []error
	for _, server := range f.client.Context().Servers {
		location, err := url.Parse(server)
		if err != nil {
			return err
		}
		location.Path, location.RawQuery = webHDFSPrefix+f.path, query.Encode()
		err = f.sendRequest(ctx, method, location, body)
		_, isRemote := errors.AsType[*remoteException](err)
		if err == nil || isRemote && !hasClass(err, "StandbyException") {
			return err
		}
		failures = append(failures, fmt.Errorf("%s: %w", server, err))
	}
	return errors.Join(failures...)
}

// sendRequest bypasses http.Client, whose errors would quote the password in location.
func (f stagedFile) sendRequest(ctx context.Context, method string, location *url.URL, body *content) error {
	request := &http.Request{Method: method, URL: location, Header: http.Header{}}
	if body != nil {
		request.Body, request.ContentLength = body.openReader(), body.byteCount
	}
	response, err := f.client.GetTransport().RoundTrip(request.WithContext(ctx))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusCreated {
		return nil
	}
	var failure struct{ RemoteException *remoteException }
	err = json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&failure)
	if err != nil || failure.RemoteException == nil {
		return fmt.Errorf("unexpected HTTP status %s", response.Status)
	}
	return failure.RemoteException
}
