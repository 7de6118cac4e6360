//go:build linux

package image

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const mebibyte = 1 << 20

// fixture is a store and a registry on loopback.
type fixture struct {
	testing.TB
	store    *Store
	registry *imagetest.Registry
	// alice and bob are users who share this process's Unix account.
	alice, bob Account
}

func newFixture(t testing.TB, options Options) *fixture {
	f := &fixture{TB: t, registry: imagetest.StartRegistry(t), alice: newAccount(t, "alice"), bob: newAccount(t, "bob")}
	if options.Path == "" {
		options.Path = filepath.Join(t.TempDir(), "cache")
	}
	if options.MaxBytes == 0 {
		options.MaxBytes = 1024 * mebibyte
	}
	options.MaxBytesFlag = "--limit"
	f.openStore(options)
	return f
}

func (f *fixture) openStore(options Options) {
	store := testutil.Must(Open(options))
	store.certificateDirectories = nil
	f.Cleanup(func() { store.Close(false) })
	f.store = store
}

func newAccount(t testing.TB, user messages.UserName) Account {
	home := t.TempDir()
	return Account{
		User: user, UID: os.Getuid(), GID: os.Getgid(), OpenPath: os.Open,
		Env:        []string{"HOME=" + home, "XDG_RUNTIME_DIR=" + home + "/run", "PATH=" + home + ":/usr/bin:/bin"},
		RunAsOwner: func(work func() error) error { return work() }, StartHelper: startHelper,
	}
}

func startHelper(path string, argv []string, attr *syscall.ProcAttr) (stop func() error, err error) {
	pid, err := syscall.ForkExec(path, argv, attr)
	return func() error {
		process := testutil.Must(os.FindProcess(pid))
		_ = process.Kill() // The process may have exited.
		_, err := process.Wait()
		return err
	}, err
}

// pullImage resolves and acquires reference.
func (f *fixture) pullImage(account Account, reference string) (*Image, error) {
	request := Request{Reference: reference, Account: account}
	digest, err := f.store.Resolve(f.Context(), request)
	if err != nil {
		return nil, err
	}
	return f.store.Acquire(f.Context(), request, digest)
}

func (f *fixture) requireImage(account Account, reference string) *Image {
	f.Helper()
	image, err := f.pullImage(account, reference)
	testutil.RequireNoError(f, err)
	return image
}

func (f *fixture) assertFile(image *Image, name, expected string) {
	f.Helper()
	content, err := os.ReadFile(filepath.Join(image.Root, name))
	testutil.RequireNoError(f, err)
	testutil.AssertEqual(f, "the content of "+name, string(content), expected)
}

// assertFailure pulls reference, and returns the error after checking its cause and its message.
func (f *fixture) assertFailure(account Account, reference string, expected Cause, substrings ...string) Error {
	f.Helper()
	_, err := f.pullImage(account, reference)
	failure, isError := errors.AsType[*Error](err)
	if !isError || failure.Cause != expected {
		f.Fatalf("the error is %v with the cause %q, expected the cause %q", err, CauseOf(err), expected)
	}
	testutil.AssertError(f, err, substrings...)
	return *failure
}

// buildMarkedImage returns an image whose file "marker" contains marker.
func buildMarkedImage(marker, platform string) imagetest.Image {
	layer := imagetest.BuildLayer(imagetest.File("marker", marker))
	return imagetest.Build(imagetest.Spec{Layers: []imagetest.Layer{layer}, Platform: platform})
}
