package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
)

// ContextVariable is the environment variable that names a context file.
const ContextVariable = "HEDDLE_CONTEXT"

// Context is the content of a context file: a cluster's addresses and the caller's credentials.
type Context struct {
	// Servers lists the server URLs, such as https://head1:7460. Every server accepts requests.
	Servers []string `json:"servers"`
	Token   string   `json:"token"`
	// CA is the PEM CA certificate that verifies the servers. If it is empty, the system roots are used.
	CA string `json:"ca"`
	// ServerUID, if set, is the UID of the servers that use plain HTTP on loopback. On Linux the token is sent only to
	// a port owned by that UID, root or the caller.
	ServerUID *UID `json:"server_uid,omitempty"`
}

// DefaultContextPath returns the path of the file that `heddle login` writes.
func DefaultContextPath() string {
	return filepath.Join(getUserDirectory("XDG_CONFIG_HOME", ".config"), "context.json")
}

// DevDir returns the default data directory of `heddle dev`.
func DevDir() string { return filepath.Join(getUserDirectory("XDG_STATE_HOME", ".local/state"), "dev") }

func getUserDirectory(variable, homeRelativePath string) string {
	home, _ := os.UserHomeDir() // Without a home directory, the path is relative to the working directory.
	return filepath.Join(cmp.Or(os.Getenv(variable), filepath.Join(home, homeRelativePath)), "heddle")
}

// LoadContext reads the context file at path. If path is empty it uses HEDDLE_CONTEXT, then DefaultContextPath, then
// the admin.json of `heddle dev`.
func LoadContext(path string) (Context, error) {
	path, err := findContextPath(path)
	if err != nil {
		return Context{}, err
	}
	return readContext(path)
}

func findContextPath(path string) (string, error) {
	path = cmp.Or(path, os.Getenv(ContextVariable))
	if path != "" {
		return path, nil
	}
	for _, path := range []string{DefaultContextPath(), filepath.Join(DevDir(), "admin.json")} {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, nil
		}
	}
	return "", errors.New("no cluster is configured; start one with `heddle dev`, " +
		"or specify a context file with --context, HEDDLE_CONTEXT or `heddle login FILE`")
}

const maxContextBytes = 1 << 20

func readContext(path string) (Context, error) {
	file, err := os.Open(path)
	if err != nil {
		return Context{}, fmt.Errorf("cannot read the context file: %w", err)
	}
	defer file.Close()
	const hint = "expected a JSON file such as admin.json or the output of `heddle token create`"
	fileContent, err := textfile.Read(file, path, maxContextBytes)
	if err != nil {
		return Context{}, fmt.Errorf("cannot read the context file: %w; %s", err, hint)
	}
	var loadedContext Context
	err = json.Unmarshal([]byte(fileContent), &loadedContext)
	if err == nil {
		err = loadedContext.validate()
	}
	if err != nil {
		return Context{}, fmt.Errorf("%s is not a context file: %w; %s", path, err, hint)
	}
	return loadedContext, nil
}

func (c Context) validate() error {
	if len(c.Servers) == 0 || c.Token == "" {
		return fmt.Errorf(`"servers" and "token" are required (%d servers, token set: %t)`, len(c.Servers),
			c.Token != "")
	}
	for _, server := range c.Servers {
		address, err := url.Parse(server)
		if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
			return fmt.Errorf("server %q is not a valid URL; expected a URL such as https://head1:7460", server)
		}
		ip, _ := netip.ParseAddr(address.Hostname())
		if address.Scheme == "http" && !ip.IsLoopback() && address.Hostname() != "localhost" {
			return fmt.Errorf("server %s is not on loopback and would receive the token unencrypted; use https", server)
		}
	}
	return nil
}

// Save atomically writes c to the context file at path, readable only by its owner.
func (c Context) Save(path string) error {
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'))
}
