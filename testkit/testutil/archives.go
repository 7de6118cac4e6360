package testutil

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"io/fs"
)

// ArchiveEntry is one entry for BuildTar or BuildZip.
type ArchiveEntry struct {
	Name string
	// Content is the data of a file, or the target of a link.
	Content string
	// Mode contains the type and the permissions. Zero means a regular file with mode 0644.
	Mode fs.FileMode
	// IsHardLink is supported only by BuildTar.
	IsHardLink bool
}

func (e ArchiveEntry) buildZipHeader() *zip.FileHeader {
	header := &zip.FileHeader{Name: e.Name, Method: zip.Deflate, UncompressedSize64: uint64(len(e.Content))}
	header.SetMode(cmp.Or(e.Mode, 0o644))
	return header
}

// BuildTar returns a tar archive of entries. It does not validate their names.
func BuildTar(entries ...ArchiveEntry) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, entry := range entries {
		header := Must(tar.FileInfoHeader(entry.buildZipHeader().FileInfo(), entry.Content))
		header.Name = entry.Name
		if entry.IsHardLink {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, entry.Content, 0
		}
		Must(0, writer.WriteHeader(header))
		Must(io.WriteString(writer, entry.Content[:header.Size]))
	}
	Must(0, writer.Close())
	return archive.Bytes()
}

// BuildZip returns a zip archive of entries. It does not validate their names.
func BuildZip(entries ...ArchiveEntry) []byte {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for _, entry := range entries {
		Must(io.WriteString(Must(writer.CreateHeader(entry.buildZipHeader())), entry.Content))
	}
	Must(0, writer.Close())
	return archive.Bytes()
}

// CompressGzip returns data as a gzip stream.
func CompressGzip(data []byte) []byte {
	var stream bytes.Buffer
	writer := gzip.NewWriter(&stream)
	Must(writer.Write(data))
	Must(0, writer.Close())
	return stream.Bytes()
}
