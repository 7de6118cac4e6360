//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/messages"
)

const variableNamePattern = `[A-Za-z_][A-Za-z0-9_.]*`

var (
	getAssignmentPattern = messages.CompileLazily(`^[ \t]*(?:export[ \t]+)?(` + variableNamePattern + `)[ \t]*=(.*)$`)
	getCommentPattern    = messages.CompileLazily(`[ \t]+#.*`)
	lineEndReplacer      = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// getValueEndPattern matches what may follow a closing quote: blanks, and then a comment or the end of the line.
	getValueEndPattern = messages.CompileLazily(`^(?:[ \t]*$|[ \t]+#)`)
	// getReferencePattern matches the text between the braces of ${NAME}, ${NAME-default} and ${NAME:-default}.
	getReferencePattern = messages.CompileLazily(`^(` + variableNamePattern + `)(?:(:?-)([^{]*))?$`)
	// escapes maps the character after a backslash in double quotes to the value of that escape sequence.
	escapes = map[byte]string{'n': "\n", 'r': "\r", 't': "\t", '"': `"`, '\\': `\`, '$': "$", '`': "`", '\n': ""}
)

// readEnvFile reads an --env-file, whose references may name the inherited variables.
func readEnvFile(path string, inheritedEnv environment) (environment, error) {
	fileContent, err := readRegularFile(path)
	if err != nil {
		return nil, err
	}
	return parseEnvFile(fileContent, inheritedEnv...)
}

// readRegularFile reads a file of at most messages.MaxProcessBytes.
func readRegularFile(path string) (string, error) {
	fd, err := openUserPath(path, os.O_RDONLY)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("not a regular file (mode %s)", info.Mode())
	}
	contents, err := io.ReadAll(io.LimitReader(file, messages.MaxProcessBytes+1))
	if len(contents) > messages.MaxProcessBytes {
		return "",
			fmt.Errorf("the file has %d bytes (limit %d KiB)",
				max(info.Size(), int64(len(contents))), messages.MaxProcessBytes>>10)
	}
	return string(contents), err
}

// normalizeLines removes a byte-order mark, and replaces each line ending with a line feed. It does not call
// textfile.Read, which rejects values that are not valid UTF-8; a variable may contain any byte except NUL.
func normalizeLines(fileContent string) string {
	decodedText, _ := io.ReadAll(textfile.NewReader(strings.NewReader(fileContent))) // Reading a string cannot fail.
	return lineEndReplacer.Replace(string(decodedText))
}

// envFileParser is the state of one pass over an --env-file.
type envFileParser struct {
	lines []string
	// lineIndex is the index of the line being parsed.
	lineIndex int
	variables map[string]string
	// substitutedBytes is the total size of the values that have replaced references.
	substitutedBytes int
}

// parseEnvFile parses KEY=VALUE entries. A reference may name an earlier entry or an inherited variable. An error never
// includes a value, which may be a secret.
func parseEnvFile(fileContent string, inheritedEnv ...string) (environment, error) {
	if strings.ContainsRune(fileContent, 0) {
		return nil, errors.New("the file contains NUL bytes and may be UTF-16; save it as UTF-8")
	}
	parser := envFileParser{lines: strings.Split(normalizeLines(fileContent), "\n"), variables: map[string]string{}}
	for _, entry := range inheritedEnv {
		name, value, _ := strings.Cut(entry, "=")
		parser.variables[name] = value
	}
	var env environment
	for ; parser.lineIndex < len(parser.lines); parser.lineIndex++ {
		line, lineNumber := parser.lines[parser.lineIndex], parser.lineIndex+1
		trimmedText := strings.TrimLeft(line, " \t")
		if trimmedText == "" || trimmedText[0] == '#' {
			continue
		}
		parts := getAssignmentPattern().FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("line %d is not KEY=VALUE", lineNumber)
		}
		value, err := parser.parseValue(parts[2], lineNumber)
		if err != nil {
			return nil, err
		}
		parser.variables[parts[1]] = value
		env = append(env, parts[1]+"="+value)
	}
	return env, nil
}

// parseValue parses the text after an equals sign, and advances to the last line of the value.
func (p *envFileParser) parseValue(valueText string, lineNumber int) (string, error) {
	quote, content := splitOpeningQuote(valueText)
	if quote == 0 {
		return p.expandValue(content, lineNumber, false)
	}
	content, isClosed := p.readQuotedValue(content, quote)
	switch {
	case !isClosed:
		return "", fmt.Errorf("line %d has an unterminated quote; add the closing quote", lineNumber)
	case quote == '\'':
		return content, nil
	}
	return p.expandValue(content, lineNumber, true)
}

// splitOpeningQuote returns the opening quote of a value and the text after the quote. For an unquoted value it returns
// zero, and the value without its comment and surrounding whitespace.
func splitOpeningQuote(valueText string) (quote byte, content string) {
	trimmedText := strings.TrimLeft(valueText, " \t")
	if strings.HasPrefix(trimmedText, `"`) || strings.HasPrefix(trimmedText, "'") {
		return trimmedText[0], trimmedText[1:]
	}
	return 0, strings.Trim(getCommentPattern().ReplaceAllString(valueText, ""), " \t")
}

// readQuotedValue returns the text up to the closing quote. Only a single-line value may contain an
// unescaped inner quote, so that a missing quote cannot merge two entries into one.
func (p *envFileParser) readQuotedValue(line string, quote byte) (content string, isClosed bool) {
	var previousLines strings.Builder
	for {
		end, hasInnerQuote := findClosingQuote(line, quote, quote == '"')
		isSingleLine := end >= 0 && previousLines.Len() == 0
		switch {
		case hasInnerQuote && !isSingleLine:
			return "", false
		case end >= 0:
			return previousLines.String() + line[:end], true
		case p.lineIndex+1 == len(p.lines):
			return "", false
		}
		previousLines.WriteString(line + "\n")
		p.lineIndex++
		line = p.lines[p.lineIndex]
	}
}

// findClosingQuote returns the index of the first quote that is followed by text matching valueEndPattern, or -1.
func findClosingQuote(line string, quote byte, hasEscapes bool) (end int, hasInnerQuote bool) {
	for index := 0; index < len(line); index++ {
		switch {
		case hasEscapes && line[index] == '\\':
			index++
		case line[index] != quote:
		case getValueEndPattern().MatchString(line[index+1:]):
			return index, hasInnerQuote
		default:
			hasInnerQuote = true
		}
	}
	return -1, hasInnerQuote
}

// expandValue replaces references and, if hasEscapes is set, escape sequences. Substituted text is not expanded again.
// A "${" without a closing "}" is literal.
func (p *envFileParser) expandValue(valueText string, lineNumber int, hasEscapes bool) (string, error) {
	var value strings.Builder
	lastBrace := strings.LastIndexByte(valueText, '}')
	for index := 0; index < len(valueText); index++ {
		switch remainder := valueText[index:]; {
		case hasEscapes && remainder[0] == '\\' && len(remainder) > 1:
			replacement, isEscape := escapes[remainder[1]]
			if !isEscape {
				replacement = remainder[:2]
			}
			value.WriteString(replacement)
			index++
		case strings.HasPrefix(remainder, "${") && index < lastBrace:
			end := strings.IndexByte(remainder, '}')
			replacement, err := p.resolveReference(remainder[2:end])
			if err != nil {
				return "", fmt.Errorf("line %d %w", lineNumber+strings.Count(valueText[:index], "\n"), err)
			}
			value.WriteString(replacement)
			index += end
		default:
			value.WriteByte(remainder[0])
		}
	}
	return value.String(), nil
}

// resolveReference returns the value of the expression between "${" and "}".
func (p *envFileParser) resolveReference(expression string) (string, error) {
	const literalHint = "for literal text, put the value in single quotes"
	parts := getReferencePattern().FindStringSubmatch(expression)
	if parts == nil {
		return "", errors.New("has an unsupported reference; expected ${NAME} or ${NAME:-default}; " + literalHint)
	}
	name, operator, defaultValue := parts[1], parts[2], parts[3]
	value, isDefined := p.variables[name]
	switch {
	case !isDefined && operator == "":
		return "", fmt.Errorf("refers to the undefined variable %.100s; define it earlier or, %s", name, literalHint)
	case !isDefined || operator == ":-":
		value = cmp.Or(value, defaultValue)
	}
	p.substitutedBytes += len(value)
	if p.substitutedBytes > messages.MaxProcessBytes {
		return "",
			fmt.Errorf("expands the references to %d bytes in total (limit %d KiB)",
				p.substitutedBytes, messages.MaxProcessBytes>>10)
	}
	return value, nil
}
