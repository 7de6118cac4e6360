package client

// Mount makes a file or directory of the node visible in a task's image, with the rights of the task's account.
type Mount struct {
	// HostPath is an absolute path on the node.
	HostPath string `json:"host_path"`
	// Path is the absolute path in the image. Empty means HostPath.
	Path     string `json:"path,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// String returns the mount in the syntax of --mount.
func (m Mount) String() string {
	text := m.HostPath
	if m.Path != "" && m.Path != m.HostPath {
		text += ":" + m.Path
	}
	if m.ReadOnly {
		text += ":ro"
	}
	return text
}

// PinnedImage is the digest that all tasks of a job run for one image reference.
type PinnedImage struct {
	Reference string `json:"reference"`
	// Digest is empty until a node has resolved Reference. For a multi-platform image, it is the digest of the index.
	Digest string `json:"digest,omitempty"`
}
