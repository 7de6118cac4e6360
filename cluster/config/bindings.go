package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

// A binding decodes one part of a Config from YAML, and encodes it to YAML.
type binding interface {
	decode(node *yaml.Node) error
	encode() *yaml.Node
}

type setting struct {
	key     string
	binding binding
}

// A section is a map with fixed keys. An omitted key keeps its current value.
type section []setting

func (s section) decode(node *yaml.Node) error {
	pairs, err := yamldoc.GetPairs(node)
	if err != nil {
		return err
	}
	for _, pair := range pairs {
		index := slices.IndexFunc(s, func(candidate setting) bool { return candidate.key == pair.Key.Value })
		if index < 0 {
			return yamldoc.NewUnknownKeyError(pair.Key, s.listKeys())
		}
		if err := s[index].binding.decode(pair.Value); err != nil {
			return yamldoc.Locate(err, pair.Value, pair.Key.Value)
		}
	}
	return nil
}

func (s section) listKeys() []string {
	keys := make([]string, len(s))
	for i := range s {
		keys[i] = s[i].key
	}
	return keys
}

func (s section) encode() *yaml.Node {
	node := newMap()
	for _, setting := range s {
		appendEntry(node, setting.key, setting.binding.encode())
	}
	return node
}

// encodeDiff encodes only the settings that differ from base, which must have the same keys.
func (s section) encodeDiff(base section) *yaml.Node {
	node := newMap()
	for i, setting := range s {
		if subsection, isSection := setting.binding.(section); isSection {
			if diffNode := subsection.encodeDiff(base[i].binding.(section)); len(diffNode.Content) > 0 {
				appendEntry(node, setting.key, diffNode)
			}
		} else if valueNode := setting.binding.encode(); !areNodesEqual(valueNode, base[i].binding.encode()) {
			appendEntry(node, setting.key, valueNode)
		}
	}
	return node
}

// funcBinding implements binding with a pair of functions.
type funcBinding struct {
	decodeFunc func(node *yaml.Node) error
	encodeFunc func() *yaml.Node
}

func (c funcBinding) decode(node *yaml.Node) error { return c.decodeFunc(node) }
func (c funcBinding) encode() *yaml.Node           { return c.encodeFunc() }

func bindScalar[V any](field *V, parseValue func(string) (V, error), format func(V) string) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			scalarText, err := yamldoc.GetText(node)
			if err == nil {
				*field, err = parseValue(scalarText)
			}
			return yamldoc.Locate(err, node, "")
		},
		func() *yaml.Node { return newScalar(format(*field)) },
	}
}

func bindBool(field *bool) binding {
	return bindScalar(field, func(scalarText string) (bool, error) {
		switch strings.ToLower(scalarText) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", scalarText)
	}, strconv.FormatBool)
}

func bindEnum[S ~string](field *S, allowedValues ...S) binding {
	return bindScalar(field, func(scalarText string) (S, error) {
		if value := S(strings.ToLower(scalarText)); slices.Contains(allowedValues, value) {
			return value, nil
		}
		return "", fmt.Errorf("%q is not a valid value; %s", scalarText,
			yamldoc.FormatSuggestion(scalarText, toStrings(allowedValues)))
	}, toString)
}

func toString[S ~string](s S) string { return string(s) }

func toStrings[S ~string](names []S) []string {
	nameStrings := make([]string, len(names))
	for i, name := range names {
		nameStrings[i] = string(name)
	}
	return nameStrings
}

func bindName[S ~string](field *S, checkName func(S) error) binding {
	return bindScalar(field, func(scalarText string) (S, error) { return S(scalarText), checkName(S(scalarText)) }, toString)
}

func bindInteger[N ~int32](field *N, minValue N) binding {
	return bindScalar(field, func(scalarText string) (N, error) {
		n, err := strconv.ParseInt(scalarText, 10, 32)
		if err != nil || N(n) < minValue {
			return 0, fmt.Errorf("%q is not an integer from %d to %d", scalarText, minValue, math.MaxInt32)
		}
		return N(n), nil
	}, func(n N) string { return strconv.Itoa(int(n)) })
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

func parseNumber(numberText string, maxValue float64) (float64, error) {
	n, err := strconv.ParseFloat(strings.TrimSpace(numberText), 64)
	if err != nil || !(n >= 0 && n <= maxValue) {
		return 0, fmt.Errorf("%q is not a number from 0 to %g", numberText, maxValue)
	}
	return math.Abs(n), nil // math.Abs normalizes negative zero.
}

func bindFloat(field *float64, maxValue float64) binding {
	return bindScalar(field, func(scalarText string) (float64, error) { return parseNumber(scalarText, maxValue) },
		formatNumber)
}

// bindFraction accepts a number such as 0.5, or a percentage such as 50%.
func bindFraction(field *float64) binding { return bindScalar(field, parseFraction, formatNumber) }

func parseFraction(scalarText string) (float64, error) {
	digits, scale := scalarText, 1.0
	if percentText, isPercent := strings.CutSuffix(scalarText, "%"); isPercent {
		digits, scale = percentText, 100
	}
	n, err := parseNumber(digits, scale)
	if err != nil {
		return 0, fmt.Errorf("%q is not a fraction; expected a value from 0 to 1, or from 0%% to 100%%", scalarText)
	}
	return n / scale, nil
}

// bindAutoFraction accepts a fraction above 0, or "auto", which it stores as 0.
func bindAutoFraction(field *float64) binding {
	return bindKeyword("auto", field, 0, bindScalar(field, func(scalarText string) (float64, error) {
		fraction, err := parseFraction(scalarText)
		if err == nil && fraction == 0 {
			err = fmt.Errorf("%q would allow no reservation; expected a fraction above 0", scalarText)
		}
		return fraction, err
	}, formatNumber))
}

func bindDuration(field *messages.Duration) binding {
	return bindScalar(field, messages.ParseDuration, messages.FormatDuration)
}

// bindFiniteDuration accepts a duration of at least minValue, and rejects "never".
func bindFiniteDuration(field *messages.Duration, minValue messages.Duration) binding {
	return bindScalar(field, func(scalarText string) (messages.Duration, error) {
		d, err := messages.ParseDuration(scalarText)
		if err == nil && (d < minValue || d == messages.Never) {
			err = fmt.Errorf("%q is out of range; specify a finite duration of at least %s", scalarText,
				messages.FormatDuration(minValue))
		}
		return d, err
	}, messages.FormatDuration)
}

// bindKeyword represents keywordValue as keyword, and delegates all other values to fallback.
func bindKeyword[V comparable](keyword string, field *V, keywordValue V, fallback binding) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			if yamldoc.IsScalar(node) && strings.EqualFold(node.Value, keyword) {
				*field = keywordValue
				return nil
			}
			err := fallback.decode(node)
			if locatedErr, found := errors.AsType[*yamldoc.Error](err); found && yamldoc.IsScalar(node) {
				locatedErr.Message += ", or write " + keyword
			}
			return err
		},
		func() *yaml.Node {
			if *field == keywordValue {
				return newScalar(keyword)
			}
			return fallback.encode()
		},
	}
}

func bindCount(field *int32) binding {
	return bindKeyword("unlimited", field, messages.Unlimited, bindInteger(field, 0))
}

func bindTimeLimit(field *messages.Duration) binding {
	return bindKeyword("never", field, 0, bindFiniteDuration(field, 1))
}

// bindList replaces the whole slice when decoding, so a queue never modifies an inherited slice.
func bindList[E any](field *[]E, element func(*E) binding) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			items, err := yamldoc.GetItems(node)
			if len(items) > messages.MaxListLength {
				return fmt.Errorf("the list has %d entries; the limit is %d", len(items), messages.MaxListLength)
			}
			*field = nil
			for i, item := range items {
				*field = append(*field, *new(E))
				if err := element(&(*field)[i]).decode(item); err != nil {
					return yamldoc.Locate(err, item, "")
				}
			}
			return err
		},
		func() *yaml.Node {
			node := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
			for i := range *field {
				node.Content = append(node.Content, element(&(*field)[i]).encode())
			}
			return node
		},
	}
}

// bindNamedList binds a slice to a YAML map from each element's name to its other fields.
func bindNamedList[E any, S ~string](field *[]E, nameKind string, element func(*E) (*S, binding)) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			pairs, err := yamldoc.GetPairs(node)
			if len(pairs) > messages.MaxListLength {
				return fmt.Errorf("the map has %d entries; the limit is %d", len(pairs), messages.MaxListLength)
			}
			*field = nil
			for i, pair := range pairs {
				*field = append(*field, *new(E))
				name, settingsBinding := element(&(*field)[i])
				*name = S(pair.Key.Value)
				if err := messages.CheckName(nameKind, *name); err != nil {
					return yamldoc.Locate(err, pair.Key, "")
				}
				if err := settingsBinding.decode(pair.Value); err != nil {
					return yamldoc.Locate(err, pair.Value, pair.Key.Value)
				}
			}
			return err
		},
		func() *yaml.Node {
			node := newMap()
			for i := range *field {
				name, settingsBinding := element(&(*field)[i])
				appendEntry(node, string(*name), settingsBinding.encode())
			}
			return node
		},
	}
}

func newMap() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle} }

func newScalar(scalarText string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: scalarText}
	isNull := slices.Contains([]string{"", "~", "null", "Null", "NULL"}, scalarText)
	hasIndicator := strings.ContainsAny(scalarText, "@*{ ") && !strings.HasSuffix(scalarText, ofClusterSuffix)
	if isNull || hasIndicator || messages.Printable(scalarText) != scalarText {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func appendEntry(node *yaml.Node, key string, value *yaml.Node) {
	node.Content = append(node.Content, newScalar(key), value)
}

func areNodesEqual(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, areNodesEqual)
}
