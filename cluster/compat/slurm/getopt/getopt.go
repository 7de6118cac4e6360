// Package getopt parses command lines with the syntax of GNU getopt_long: combined short options, abbreviated long
// options, and optional arguments. pflag supports neither of the last two.
package getopt

import (
	"fmt"
	"slices"
	"strings"
)

// Arity specifies whether an option takes an argument.
type Arity int

// The values of Arity. An optional argument must be attached: --name=value or -nvalue.
const (
	NoArgument Arity = iota
	RequiredArgument
	OptionalArgument
)

// Option is the definition of one option.
type Option struct {
	// ShortName is zero if the option has no short form.
	ShortName byte
	// LongNames begins with the canonical name; the remaining elements are aliases.
	LongNames []string
	Arity     Arity
}

// Table is the set of options of one command.
type Table []Option

// DefineOption builds a table from definitions that are separated by white space. A definition has the form
// [SHORT|]NAME[|ALIAS...], followed by "=" for a required argument or "?" for an optional one.
func DefineOption(definitions ...string) Table {
	var table Table
	for definition := range strings.FieldsSeq(strings.Join(definitions, " ")) {
		var option Option
		switch definition[len(definition)-1] {
		case '=':
			option.Arity = RequiredArgument
		case '?':
			option.Arity = OptionalArgument
		}
		option.LongNames = strings.Split(strings.TrimRight(definition, "=?"), "|")
		if len(option.LongNames[0]) == 1 {
			option.ShortName = option.LongNames[0][0]
			option.LongNames = option.LongNames[1:]
		}
		table = append(table, option)
	}
	return table
}

// FindOption returns the option whose canonical name is name.
func (t Table) FindOption(name string) (Option, bool) {
	index := slices.IndexFunc(t, func(option Option) bool { return option.LongNames[0] == name })
	if index < 0 {
		return Option{}, false
	}
	return t[index], true
}

// ParseUntilOperand parses the options that precede the first operand, and returns the remaining arguments unchanged.
func (t Table) ParseUntilOperand(args []string) (Settings, []string, error) {
	return t.parseArguments(args, false)
}

// ParseInterspersed parses options at any position, and returns the operands.
func (t Table) ParseInterspersed(args []string) (Settings, []string, error) {
	return t.parseArguments(args, true)
}

type parser struct {
	table         Table
	remainingArgs []string
	settings      Settings
}

func (t Table) parseArguments(args []string, isInterspersed bool) (Settings, []string, error) {
	p := parser{table: t, remainingArgs: args}
	var operands []string
	for len(p.remainingArgs) > 0 {
		argument := p.remainingArgs[0]
		isOperand := len(argument) < 2 || argument[0] != '-'
		if isOperand && !isInterspersed {
			break
		}
		p.remainingArgs = p.remainingArgs[1:]
		if argument == "--" {
			break
		}
		var err error
		switch {
		case isOperand:
			operands = append(operands, argument)
		case argument[1] == '-':
			err = p.parseLongOption(argument[2:])
		default:
			err = p.parseShortOptions(argument[1:])
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return p.settings, append(operands, p.remainingArgs...), nil
}

func (p *parser) parseLongOption(optionText string) error {
	prefix, value, hasValue := strings.Cut(optionText, "=")
	option, err := p.table.findByPrefix(prefix)
	if err != nil {
		return err
	}
	name := option.LongNames[0]
	if hasValue && option.Arity == NoArgument {
		return fmt.Errorf("option '--%s' doesn't allow an argument", name)
	}
	if !hasValue && option.Arity == RequiredArgument {
		if len(p.remainingArgs) == 0 {
			return fmt.Errorf("option '--%s' requires an argument", name)
		}
		value = p.takeArgument()
	}
	p.settings = append(p.settings, Setting{name, value})
	return nil
}

func (p *parser) parseShortOptions(letters string) error {
	for letters != "" {
		letter := letters[0]
		letters = letters[1:]
		index := slices.IndexFunc(p.table, func(option Option) bool { return option.ShortName == letter })
		if index < 0 || letter == 0 {
			return fmt.Errorf("invalid option -- %q", rune(letter))
		}
		option := p.table[index]
		setting := Setting{Name: option.LongNames[0]}
		switch {
		case option.Arity == NoArgument:
		case letters != "" || option.Arity == OptionalArgument:
			setting.Value = letters
			letters = ""
		case len(p.remainingArgs) == 0:
			return fmt.Errorf("option requires an argument -- %q", rune(letter))
		default:
			setting.Value = p.takeArgument()
		}
		p.settings = append(p.settings, setting)
	}
	return nil
}

func (p *parser) takeArgument() string {
	argument := p.remainingArgs[0]
	p.remainingArgs = p.remainingArgs[1:]
	return argument
}

// findByPrefix returns the option that has the long name prefix, or else the only one that prefix abbreviates.
func (t Table) findByPrefix(prefix string) (Option, error) {
	var match Option
	var candidates []string
	for _, option := range t {
		if slices.Contains(option.LongNames, prefix) {
			return option, nil
		}
		isAbbreviated := func(name string) bool { return prefix != "" && strings.HasPrefix(name, prefix) }
		if slices.ContainsFunc(option.LongNames, isAbbreviated) {
			match = option
			candidates = append(candidates, "'--"+option.LongNames[0]+"'")
		}
	}
	switch len(candidates) {
	case 0:
		return match, fmt.Errorf("unrecognized option '--%s'", prefix)
	case 1:
		return match, nil
	}
	return match, fmt.Errorf("option '--%s' is ambiguous; possibilities: %s", prefix, strings.Join(candidates, " "))
}
