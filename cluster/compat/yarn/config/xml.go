package config

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/messages"
)

// These constants limit an XML file. The parser never expands entities or includes other files.
const (
	MaxBytes    = 16 << 20
	MaxDepth    = 64
	MaxElements = 300_000
	maxTagBytes = 1 << 20
)

// File is a YARN configuration file. Its name appears in notes and errors.
type File struct {
	Name string
	io.Reader
}

// entry is the source text and location of one setting, either an XML element or a Hadoop property.
type entry struct {
	file            string
	line            int
	name, valueText string
}

func (e *entry) trimText() string { return strings.TrimSpace(e.valueText) }

type element struct {
	entry
	attributes []xml.Attr
	children   []*element
}

func (e *element) getAttribute(name string) (string, bool) {
	for _, attribute := range e.attributes {
		if attribute.Name.Local == name {
			return attribute.Value, true
		}
	}
	return "", false
}

// limitedReader fails once the file exceeds MaxBytes, or one XML token exceeds maxTagBytes.
type limitedReader struct {
	io.Reader
	totalBytes, tokenBytes int
}

func (m *limitedReader) Read(buffer []byte) (int, error) {
	n, err := m.Reader.Read(buffer)
	m.totalBytes, m.tokenBytes = m.totalBytes+n, m.tokenBytes+n
	switch {
	case m.totalBytes > MaxBytes:
		return 0, fmt.Errorf("the file exceeds the size limit of %d MiB", MaxBytes>>20)
	case m.tokenBytes > maxTagBytes:
		return 0, fmt.Errorf("one tag or text exceeds the size limit of %d MiB", maxTagBytes>>20)
	}
	return n, err
}

func newCharsetReader(label string, input io.Reader) (io.Reader, error) {
	if strings.HasPrefix(strings.ToLower(label), "utf-16") {
		return input, nil // Package textfile has already decoded input according to its byte-order mark.
	}
	encoding, err := htmlindex.Get(label)
	if err != nil {
		return nil, fmt.Errorf("unknown encoding %.40q; save the file as UTF-8", label)
	}
	return encoding.NewDecoder().Reader(input), nil
}

func readXML(file File) (*element, error) {
	input := &limitedReader{Reader: textfile.NewReader(file)}
	decoder := xml.NewDecoder(input)
	decoder.CharsetReader = newCharsetReader
	document := &element{}
	openElements, elementTexts, count := []*element{document}, [][]byte{nil}, 0
	for {
		line, _ := decoder.InputPos()
		position := entry{file: file.Name, line: line}
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) && len(document.children) > 0 {
			return document.children[0], nil
		}
		if err != nil {
			return nil, newXMLError(position, err)
		}
		lastIndex := len(openElements) - 1
		input.tokenBytes = 0
		switch token := token.(type) {
		case xml.StartElement:
			position.name = token.Name.Local
			count += 1 + len(token.Attr)
			if count > MaxElements || lastIndex == MaxDepth {
				return nil, position.errorf("the file exceeds a limit: %d elements and attributes (limit %d), "+
					"nesting depth %d (limit %d)", count, MaxElements, lastIndex+1, MaxDepth)
			}
			if lastIndex == 0 && len(document.children) > 0 {
				return nil, position.errorf("element <%.80s> follows the end of the root element <%.80s>; "+
					"nest it in the root element", position.name, document.children[0].name)
			}
			child := &element{entry: position, attributes: token.Attr}
			openElements[lastIndex].children = append(openElements[lastIndex].children, child)
			openElements, elementTexts = append(openElements, child), append(elementTexts, nil)
		case xml.EndElement:
			openElements[lastIndex].valueText = string(elementTexts[lastIndex])
			openElements, elementTexts = openElements[:lastIndex], elementTexts[:lastIndex]
		case xml.CharData:
			elementTexts[lastIndex] = append(elementTexts[lastIndex], token...)
		}
	}
}

func newXMLError(origin entry, cause error) error {
	if errors.Is(cause, io.EOF) {
		return messages.Invalid("%s contains no XML; pass a fair-scheduler.xml or a capacity-scheduler.xml",
			messages.Printable(origin.file))
	}
	if syntaxErr, found := errors.AsType[*xml.SyntaxError](cause); found {
		origin.line = syntaxErr.Line
		return origin.errorf("not valid XML: %.200s; fix it, and save the file in the encoding that it declares", syntaxErr.Msg)
	}
	return origin.errorf("%.200s", cause)
}
