package syntax

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

const directivePrefix = "#SBATCH"

// CheckScript returns an error if script cannot be executed as a batch script.
func CheckScript(script []byte) error {
	hasPrefix := func(prefix string) bool { return bytes.HasPrefix(script, []byte(prefix)) }
	firstLine, _, _ := bytes.Cut(script, []byte("\n"))
	switch {
	case len(bytes.TrimSpace(script)) == 0:
		return errors.New("the batch script is empty")
	case hasPrefix("\xef\xbb\xbf") || hasPrefix("\xff\xfe") || hasPrefix("\xfe\xff"):
		return errors.New("the batch script begins with a byte-order mark (BOM); save it as UTF-8 without one")
	case !hasPrefix("#!"):
		return errors.New("this does not look like a batch script; begin it with an interpreter line such as #!/bin/sh")
	case bytes.IndexByte(script, 0) >= 0:
		return errors.New("the batch script contains a NUL byte; submit a text file, or run a program with --wrap")
	case bytes.Contains(script, []byte("\r\n")):
		return errors.New(`the batch script has DOS line breaks (CRLF, \r\n); convert them to \n, as dos2unix does`)
	case bytes.Contains(firstLine, []byte("\r")):
		return errors.New(`the batch script has CR line breaks (\r); convert them to \n, as mac2unix does`)
	}
	return nil
}

// ReadDirectives returns the words of the #SBATCH lines that precede the first command of script. It also reports
// whether those lines include directives of PBS or LSF.
func ReadDirectives(script []byte) (words []string, hasForeignDirectives bool, err error) {
	lineNumber := 0
	for line := range strings.Lines(string(script)) {
		lineNumber++
		if trimmedLine := strings.TrimSpace(line); trimmedLine != "" && trimmedLine[0] != '#' {
			break
		}
		if strings.HasPrefix(line, "#PBS") || strings.HasPrefix(line, "#BSUB") {
			hasForeignDirectives = true
		}
		directiveText, isDirective := strings.CutPrefix(line, directivePrefix)
		if !isDirective {
			continue
		}
		lineWords, err := splitWords(strings.TrimSuffix(directiveText, "\n"))
		if err != nil {
			return nil, false, fmt.Errorf("line %d of the batch script: %w", lineNumber, err)
		}
		words = append(words, lineWords...)
	}
	return words, hasForeignDirectives, nil
}

// splitWords splits a directive at white space, up to a comment. It removes quotes and backslashes, and expands
// nothing.
func splitWords(directiveText string) ([]string, error) {
	var words []string
	var word []byte
	var openQuote byte
	hasWord, isEscaped := false, false
	for _, character := range []byte(directiveText) {
		if character == '#' && openQuote == 0 && !isEscaped {
			break
		}
		switch {
		case isEscaped:
			word = append(word, character)
			isEscaped = false
		case character == '\\':
			isEscaped = true
		case character == openQuote:
			openQuote = 0
		case openQuote != 0:
			word = append(word, character)
		case character == '"' || character == '\'':
			openQuote = character
		case character == ' ' || character == '\t':
			if hasWord {
				words = append(words, string(word))
			}
			word, hasWord = nil, false
			continue
		default:
			word = append(word, character)
		}
		hasWord = true
	}
	if openQuote != 0 {
		return nil, fmt.Errorf("unmatched %c in the directive", openQuote)
	}
	if hasWord {
		words = append(words, string(word))
	}
	return words, nil
}
