// Package yamldoc parses YAML with size and depth limits, and reports errors with line numbers. It is internal.
package yamldoc

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"

	"github.com/heddle-scheduler/heddle/messages"
)

// These limits apply to each document that Load parses.
const (
	MaxBytes = 2 << 20
	MaxDepth = 64
	// MaxExpandedBytes bounds the size of a document after alias expansion.
	MaxExpandedBytes = 4 * MaxBytes
)

// Node is a scalar, a list or a map. This package never returns an alias node.
type Node = yaml.Node

// Error is an error at one line of a document.
type Error struct {
	Line int
	// Key is the innermost setting that contains the error, if any.
	Key     string
	Message string
}

func (e *Error) Error() string {
	const maxLength = 600
	message := e.Message
	if len(message) > maxLength {
		message = message[:maxLength/3] + "..." + message[len(message)-maxLength/2:]
	}
	if e.Key != "" {
		message = e.Key + ": " + message
	}
	return fmt.Sprintf("line %d: %s", max(1, e.Line), messages.Printable(message))
}

// Errorf returns an Error at the line of node.
func Errorf(node *Node, format string, args ...any) error {
	return &Error{Line: node.Line, Message: fmt.Sprintf(format, args...)}
}

// Locate adds the line of node and key to err, unless err already has a more specific location.
func Locate(err error, node *Node, key string) error {
	if err == nil {
		return nil
	}
	locatedErr, found := errors.AsType[*Error](err)
	if !found {
		locatedErr = &Error{Line: node.Line, Message: err.Error()}
	}
	if locatedErr.Key == "" {
		locatedErr.Key = key
	}
	return locatedErr
}

// Load parses sourceText as one YAML document. Empty sourceText yields a null node.
func Load(sourceText string) (*Node, error) {
	if len(sourceText) > MaxBytes {
		return nil, messages.Invalid("the file has %d bytes; the limit is %d MiB", len(sourceText), MaxBytes>>20)
	}
	loader, err := yaml.NewLoader(strings.NewReader(sourceText),
		yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(MaxDepth))))
	if err != nil {
		return nil, err
	}
	root := &Node{Kind: yaml.ScalarNode, Tag: nullTag}
	for {
		var document Node
		switch err := loader.Load(&document); {
		case errors.Is(err, io.EOF):
			remainingBytes := MaxExpandedBytes
			return root, expandAliases(root, 0, &remainingBytes)
		case err != nil:
			return nil, convertSyntaxError(err, sourceText)
		case len(document.Content) == 0 || IsNull(document.Content[0]):
		case !IsNull(root):
			return nil, Errorf(&document, "unexpected second YAML document; "+
				"remove the --- line and merge the documents")
		default:
			root = document.Content[0]
		}
	}
}

func convertSyntaxError(err error, sourceText string) error {
	loadErr, found := errors.AsType[*yaml.LoadError](err)
	if !found {
		return &Error{Message: err.Error()}
	}
	line, message := loadErr.Mark.Line, "not valid YAML: "+loadErr.Message
	if line == 0 {
		line = 1 + strings.Count(sourceText[:min(len(sourceText), loadErr.Mark.Index)], "\n")
	}
	if context := loadErr.ContextMark.Line; context != 0 && context != line {
		message += fmt.Sprintf(" (%s at line %d)", loadErr.ContextMsg, context)
	}
	if strings.Contains(message, "cannot start any token") || strings.Contains(loadErr.ContextMsg, "alias") {
		message += `; indent with spaces, and put quotes around a value that starts with @ or *`
	}
	if strings.Contains(sourceText, ":\u00a0") {
		message += "; a colon has a no-break space after it, so replace it with an ASCII space"
	}
	return &Error{Line: line, Message: message}
}

// expandAliases replaces each alias under node with its target. A recursive alias exceeds MaxDepth.
func expandAliases(node *Node, depth int, remainingBytes *int) error {
	const nodeOverheadBytes = 4
	*remainingBytes -= nodeOverheadBytes + len(node.Value)
	if *remainingBytes < 0 {
		return Errorf(node, "with its aliases expanded, the file is larger than %d MiB; use fewer aliases", MaxExpandedBytes>>20)
	}
	if depth > MaxDepth {
		return Errorf(node, "the value is nested more than %d levels deep; flatten it", MaxDepth)
	}
	for i, child := range node.Content {
		if child.Kind == yaml.AliasNode {
			node.Content[i] = child.Alias
		}
		if err := expandAliases(node.Content[i], depth+1, remainingBytes); err != nil {
			return err
		}
	}
	return nil
}

const nullTag = "!!null"

// IsNull reports whether node is an empty or null value.
func IsNull(node *Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == nullTag }

// IsScalar reports whether node is a non-null scalar.
func IsScalar(node *Node) bool { return node.Kind == yaml.ScalarNode && !IsNull(node) }

// GetText returns the source text of a scalar node.
func GetText(node *Node) (string, error) {
	switch {
	case IsNull(node):
		return "", Errorf(node, "the value is missing; set a value, or remove the key")
	case node.Kind != yaml.ScalarNode:
		return "", Errorf(node, "expected a scalar, not a list or a map; quote a string that contains { or [")
	}
	return node.Value, nil
}

// GetItems returns the items of a list node. A scalar counts as a list of one item.
func GetItems(node *Node) ([]*Node, error) {
	switch {
	case IsNull(node):
		return nil, nil
	case node.Kind == yaml.ScalarNode:
		return []*Node{node}, nil
	case node.Kind != yaml.SequenceNode:
		return nil, Errorf(node, "expected a list; start each entry with a dash, or use [a, b]")
	}
	return node.Content, nil
}

// Pair is one entry of a map.
type Pair struct{ Key, Value *Node }

// GetPairs returns the entries of a map node, followed by the entries that the merge key << adds.
func GetPairs(node *Node) ([]Pair, error) {
	if IsNull(node) {
		return nil, nil
	}
	if node.Kind != yaml.MappingNode {
		return nil, Errorf(node, "expected a map, such as {key: value}")
	}
	var pairs []Pair
	var mergeSources []*Node
	lines := map[string]int{}
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := entry[0], entry[1]
		if key.Kind != yaml.ScalarNode {
			return nil, Errorf(key, "a key must be a scalar; quote a string that contains { or [")
		}
		if firstLine, isDuplicate := lines[key.Value]; isDuplicate {
			return nil, Errorf(key, "%q is already set on line %d; remove the duplicate key", key.Value, firstLine)
		}
		lines[key.Value] = key.Line
		switch {
		case key.ShortTag() != "!!merge":
			pairs = append(pairs, Pair{key, value})
		case value.Kind == yaml.SequenceNode:
			mergeSources = value.Content
		default:
			mergeSources = []*Node{value}
		}
	}
	for _, source := range mergeSources {
		mergedPairs, err := GetPairs(source)
		if err != nil {
			return nil, err
		}
		for _, pair := range mergedPairs {
			if _, isSet := lines[pair.Key.Value]; !isSet {
				lines[pair.Key.Value] = pair.Key.Line
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs, nil
}
