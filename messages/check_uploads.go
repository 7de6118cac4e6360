package messages

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// MaxUploads bounds the number of uploads of one process.
	MaxUploads = 1000
	// MaxUploadNameBytes bounds an upload's name and a staged path.
	MaxUploadNameBytes = 1024
	// maxFileNameBytes is Linux's NAME_MAX, which bounds each element of a name.
	maxFileNameBytes = 255
	digestLength     = 64
)

// Check validates the syntax of the digest.
func (d ArtifactDigest) Check() error {
	if len(d) != digestLength || strings.Trim(string(d), "0123456789abcdef") != "" {
		return Invalid("%.100q is not a digest; expected a SHA-256 as %d lower-case hexadecimal digits", d, digestLength)
	}
	return nil
}

// CheckUploadName validates the name of an upload: a relative path that stays inside its directory.
func CheckUploadName(name string) error {
	isTooLong := func(element string) bool { return len(element) > maxFileNameBytes }
	switch {
	case len(name) > MaxUploadNameBytes || slices.ContainsFunc(strings.Split(name, "/"), isTooLong):
		return Invalid("the upload name %.100q is too long; use at most %d bytes, and %d between slashes",
			name, MaxUploadNameBytes, maxFileNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, isUnprintable):
		return Invalid("the upload name %q has control characters or is not UTF-8; use plain text", name)
	case name == "." || !fs.ValidPath(name):
		return Invalid("%q cannot name an upload; use a relative path without empty, . or .. elements", name)
	}
	return nil
}

// Check validates one upload, independently of the other uploads of its process.
func (u *Upload) Check() error {
	if err := CheckUploadName(u.Name); err != nil {
		return err
	}
	switch {
	case u.Format > UploadZip:
		return Invalid("upload %q has the unknown format %d", u.Name, u.Format)
	case u.ByteCount < 0:
		return Invalid("upload %q has the negative size %d", u.Name, u.ByteCount)
	case (u.Digest == "") == (u.NodePath == ""):
		return Invalid("upload %q needs exactly one of a digest and a node path", u.Name)
	case len(u.Source) > MaxPathBytes:
		return Invalid("the URL of upload %q has %d bytes (limit %d)", u.Name, len(u.Source), MaxPathBytes)
	case u.Digest != "":
		return u.Digest.Check()
	case !path.IsAbs(u.NodePath) || hasNUL(u.NodePath) || !utf8.ValidString(u.NodePath):
		return Invalid("the node path of upload %q is %.200q; expected an absolute path in UTF-8", u.Name, u.NodePath)
	}
	return checkPathLength("the node path of an upload", u.NodePath)
}

// CheckUploads validates the uploads of one process.
func CheckUploads(uploads []Upload) error {
	if len(uploads) == 0 {
		return nil
	}
	if err := checkRange("the number of uploads", len(uploads), MaxUploads); err != nil {
		return err
	}
	names := make(map[string]bool, len(uploads))
	for i := range uploads {
		upload := &uploads[i]
		if err := upload.Check(); err != nil {
			return err
		}
		if names[upload.Name] {
			return Invalid("two uploads are named %q; rename one with PATH#NAME", upload.Name)
		}
		names[upload.Name] = true
	}
	for i := range uploads {
		for parent := path.Dir(uploads[i].Name); parent != "."; parent = path.Dir(parent) {
			if names[parent] {
				return Invalid("upload %q is inside upload %q; rename one with PATH#NAME", uploads[i].Name, parent)
			}
		}
	}
	return nil
}

func (p *Process) checkUploads() error {
	if err := CheckUploads(p.Uploads); err != nil || !p.IsScript {
		return err
	}
	if len(p.Command) == 0 {
		return Invalid("the job has a script but no command; the command's first word must name the script's upload")
	}
	isScript := func(upload Upload) bool { return upload.Name == p.Command[0] && upload.Format == UploadExecutable }
	if !slices.ContainsFunc(p.Uploads, isScript) {
		return Invalid("the script %.200q is not the name of an upload with the format executable", p.Command[0])
	}
	return nil
}
