package spec

import (
	"cmp"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// BuildImage converts an image reference and its mounts, without validating them. It returns nil if both are empty.
func BuildImage(reference string, mounts []client.Mount) *messages.Image {
	if reference == "" && len(mounts) == 0 {
		return nil
	}
	image := &messages.Image{Reference: messages.ImageReference(reference)}
	for _, mount := range mounts {
		image.Mounts = append(image.Mounts, messages.Mount{
			HostPath: mount.HostPath, Path: cmp.Or(mount.Path, mount.HostPath), IsReadOnly: mount.ReadOnly,
		})
	}
	return image
}

// ConvertImage is the inverse of BuildImage.
func ConvertImage(image *messages.Image) (reference string, mounts []client.Mount) {
	if image == nil {
		return "", nil
	}
	for _, mount := range image.Mounts {
		mounts = append(mounts, client.Mount{HostPath: mount.HostPath, Path: mount.Path, ReadOnly: mount.IsReadOnly})
	}
	return string(image.Reference), mounts
}
