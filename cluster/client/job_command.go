package client

import (
	"strings"
)

// FormatCommand returns the job's script, if any, and its command as one line with shell quoting.
func (j *Job) FormatCommand() string {
	var words []string
	if j.Script != "" {
		words = append(words, quoteShellWord(j.Script))
	}
	for _, argument := range j.Command {
		words = append(words, quoteShellWord(argument))
	}
	return strings.Join(words, " ")
}

func quoteShellWord(word string) string {
	const safeCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if word != "" && strings.Trim(word, safeCharacters) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
