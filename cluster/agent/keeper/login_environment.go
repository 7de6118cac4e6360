//go:build linux

package keeper

import "strings"

const loginPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// loginFiles are the files that define the variables that the system sets at login.
var loginFiles = []string{"/etc/environment", "/etc/default/locale", "/etc/locale.conf"}

// buildLoginEnvironment returns the variables that a login sets before any shell profile runs.
func buildLoginEnvironment(a *account, paths []string) environment {
	env := environment{"PATH=" + loginPath}
	for _, path := range paths {
		fileContent, _ := readRegularFile(path) // A login also ignores an unreadable file.
		env = append(env, parseLoginFile(fileContent)...)
	}
	return append(env, "HOME="+a.home, "USER="+a.name, "LOGNAME="+a.name, "SHELL="+a.shell)
}

// parseLoginFile parses fileContent as pam_env does: it skips each line that is not an assignment, joins lines that end
// in a backslash, requires no closing quote, and expands neither escapes nor references.
func parseLoginFile(fileContent string) environment {
	var env environment
	var continuedLine strings.Builder
	for line := range strings.SplitSeq(normalizeLines(fileContent)+"\n", "\n") {
		isComment := strings.HasPrefix(strings.TrimLeft(line, " \t"), "#")
		start, isContinued := strings.CutSuffix(line, `\`)
		continuedLine.WriteString(start)
		if isContinued && !isComment {
			continue
		}
		parts := getAssignmentPattern().FindStringSubmatch(continuedLine.String())
		continuedLine.Reset()
		if parts != nil && !strings.ContainsRune(parts[2], 0) {
			env = append(env, parts[1]+"="+unquoteLoginValue(parts[2]))
		}
	}
	return env
}

func unquoteLoginValue(valueText string) string {
	quote, content := splitOpeningQuote(valueText)
	if quote == 0 {
		return content
	}
	end, _ := findClosingQuote(content, quote, false)
	if end < 0 {
		return content
	}
	return content[:end]
}
