package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

// Names of the files that InitCluster writes. A server also writes AdminFileName into its data directory.
const (
	ClusterFileName = "cluster.json"
	AdminFileName   = "admin.json"
)

// InitCluster writes the files of a new cluster into dir. ca, if not empty, is the CA certificate that signs
// the server certificates that the admin will provide.
func InitCluster(servers []identity.Address, ca, dir string) error {
	for _, name := range []string{ClusterFileName, AdminFileName} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf(
				"%s exists, and may contain the only keys of a cluster; choose another --out, or remove it first",
				filepath.Join(dir, name),
			)
		}
	}
	id, err := identity.New(formatAddresses(servers))
	if err != nil {
		return err
	}
	useTLS := ca != "" || identity.RequiresTLS(servers...)
	if useTLS && ca == "" {
		ca = id.CA
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	admin := client.Context{
		Servers: identity.FormatURLs(servers, useTLS), Token: api.CreateAdminToken(id.Secret), CA: ca,
	}
	if err := datadir.Save(filepath.Join(dir, AdminFileName), admin); err != nil {
		return err
	}
	return datadir.Save(filepath.Join(dir, ClusterFileName), id)
}

func formatAddresses(addresses []identity.Address) []string {
	var addressTexts []string
	for _, address := range addresses {
		addressTexts = append(addressTexts, address.String())
	}
	return addressTexts
}

const ownerFileName = "server.json"

// dataDirOwner identifies the server that owns a data directory, and is stored in ownerFileName. A different server
// that used the directory's journal replica could corrupt the cluster's state.
type dataDirOwner struct {
	Cluster string `json:"cluster"`
	// Server is the 1-based index in the cluster file, or 0 for a single server.
	Server           int  `json:"server"`
	Servers          int  `json:"servers"`
	UsesExternalNATS bool `json:"external_nats"`
}

func (s dataDirOwner) String() string {
	description := "a single server"
	if s.Server != 0 {
		description = fmt.Sprintf("server %d of %d in the --cluster file of cluster %s", s.Server, s.Servers, s.Cluster)
	}
	if s.UsesExternalNATS {
		description += ", with --nats-url"
	}
	return description
}

func (s dataDirOwner) claimDirectory(dir string) error {
	return datadir.Save(filepath.Join(dir, ownerFileName), s)
}

// verifyOwnership returns an error if dir belongs to another server.
func (s dataDirOwner) verifyOwnership(dir string) error {
	storedOwner, err := datadir.Load[dataDirOwner](filepath.Join(dir, ownerFileName))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return fmt.Errorf("%w; if the data directory belongs to this server, delete that file; "+
			"the next start recreates it",
			err)
	case storedOwner != s:
		return fmt.Errorf(
			"%s contains the data of %s, but this is %s; "+
				"use the previous flags, or pass an empty --data-dir. `heddle backup` and `heddle restore` migrate the state",
			dir, storedOwner, s,
		)
	}
	return nil
}

// createSingleServerIdentity generates and saves the keys at a single server's first start.
func createSingleServerIdentity(dir string) (*identity.Identity, error) {
	id, err := identity.New(nil)
	if err != nil {
		return nil, err
	}
	return id, datadir.Save(filepath.Join(dir, identityFile), id)
}
