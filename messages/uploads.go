package messages

import "slices"

// ArtifactDigest identifies an artifact by the SHA-256 of its content, in lower-case hexadecimal.
type ArtifactDigest string

// UploadFormat determines how a node provides the content of an Upload. The values are stored.
type UploadFormat uint32

// The values of UploadFormat. The node unpacks an archive format into a directory.
const (
	UploadFile UploadFormat = iota
	UploadExecutable
	UploadTar
	UploadTarGzip
	UploadZip
)

// mergeUploads returns inheritedUploads and addedUploads in one list. An added upload replaces an inherited one with
// the same name.
func mergeUploads(inheritedUploads, addedUploads []Upload) []Upload {
	if len(addedUploads) == 0 {
		return inheritedUploads
	}
	isReplaced := func(upload Upload) bool {
		return slices.ContainsFunc(addedUploads, func(otherUpload Upload) bool { return otherUpload.Name == upload.Name })
	}
	return append(slices.DeleteFunc(slices.Clone(inheritedUploads), isReplaced), addedUploads...)
}
