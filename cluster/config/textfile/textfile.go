// Package textfile decodes the text files that users write. It is internal.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns a reader that strips a byte-order mark from source, and converts UTF-16 with a mark to UTF-8.
func NewReader(source io.Reader) io.Reader {
	return transform.NewReader(source, unicode.BOMOverride(transform.Nop))
}

var lineEndReplacer = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns the UTF-8 text of source with LF line ends, up to maxBytes. name identifies source in errors.
func Read(source io.Reader, name string, maxBytes int) (string, error) {
	data, err := io.ReadAll(io.LimitReader(NewReader(source), int64(maxBytes)+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxBytes:
		return "", fmt.Errorf("%s exceeds the size limit of %d KiB", name, maxBytes>>10)
	case !utf8.Valid(data) || strings.ContainsRune(string(data), 0):
		return "", fmt.Errorf("%s is not UTF-8 text; save it as UTF-8", name)
	}
	return lineEndReplacer.Replace(string(data)), nil
}

// ReadFile is Read for the file at path, or for standard input if path is "-".
func ReadFile(path string, maxBytes int) (string, error) {
	if path == "-" {
		return Read(os.Stdin, os.Stdin.Name(), maxBytes)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(file, path, maxBytes)
}
