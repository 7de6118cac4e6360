//go:build linux

package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

const credentialHelperTimeout = 30 * time.Second

// runCredentialHelper runs "docker-credential-HELPER get" as the account. It returns the zero value if the helper has
// no credentials for host. It judges the result by the output alone, because the keeper reaps all of its children.
func runCredentialHelper(ctx context.Context, account Account, helper, host string) (authn.AuthConfig, error) {
	program := "docker-credential-" + helper
	if strings.Contains(helper, "/") {
		return authn.AuthConfig{}, fmt.Errorf("the credential helper %.100q is not a program name", program)
	}
	if host == name.DefaultRegistry {
		host = authn.DefaultAuthKey
	}
	ctx, cancel := context.WithTimeout(ctx, credentialHelperTimeout)
	defer cancel()
	// In a PID namespace, no background process of the helper can keep its output open.
	output, err := captureHelperOutput(ctx, account, program, host, account.Credential != nil)
	if errors.Is(err, syscall.EPERM) { // The keeper is in a container without CAP_SYS_ADMIN.
		output, err = captureHelperOutput(ctx, account, program, host, false)
	}
	var response struct{ Username, Secret string }
	switch {
	case err != nil:
		return authn.AuthConfig{}, fmt.Errorf("cannot run the credential helper %.100q: %w", program, err)
	case bytes.HasPrefix(output, []byte("credentials not found")):
		return authn.AuthConfig{}, nil
	case json.Unmarshal(output, &response) != nil:
		return authn.AuthConfig{}, fmt.Errorf("the credential helper %.100q is not in PATH, or it failed", program)
	case response.Username == "<token>":
		return authn.AuthConfig{IdentityToken: response.Secret}, nil
	}
	return authn.AuthConfig{Username: response.Username, Password: response.Secret}, nil
}

func captureHelperOutput(
	ctx context.Context, account Account, program, host string, usesPIDNamespace bool,
) ([]byte, error) {
	nullDevice, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer nullDevice.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	attr := &syscall.ProcAttr{
		Dir: "/", Env: account.Env, Files: []uintptr{nullDevice.Fd(), writer.Fd(), nullDevice.Fd()},
		Sys: &syscall.SysProcAttr{Credential: account.Credential},
	}
	if usesPIDNamespace {
		attr.Sys.Cloneflags = syscall.CLONE_NEWPID
	}
	// The shell searches the account's PATH with the account's privileges.
	argv := []string{"sh", "-c", `printf %s "$1" | "$0" get`, program, host}
	stopHelper, err := account.StartHelper("/bin/sh", argv, attr)
	writer.Close()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { reader.Close() })()
	output, err := readLimited(reader, "its output", maxCredentialFileBytes)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("it did not finish within %s", credentialHelperTimeout)
	}
	return output, cmp.Or(stopHelper(), err)
}
