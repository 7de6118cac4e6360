//go:build linux

package keeper

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const cleanEnvFile = "# keys\nA=1\n\nexport B = \"two $words\"\nC='#not a comment'\nEMPTY=\nURL=https://example.com/?a=b#c\n"

func TestEnvFileAcceptsLineEndingsAndWhitespace(t *testing.T) {
	expected := environment{"A=1", "B=two $words", "C=#not a comment", "EMPTY=", "URL=https://example.com/?a=b#c"}
	for name, inputText := range map[string]string{
		"clean":           cleanEnvFile,
		"CRLF":            strings.ReplaceAll(cleanEnvFile, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(cleanEnvFile, "\n", "\r"),
		"byte-order mark": "\ufeff" + cleanEnvFile,
		"no last newline": strings.TrimSpace(cleanEnvFile),
		"comments":        strings.ReplaceAll(cleanEnvFile, "\n", "  # it's \"checked\"\n"),
		"extra spaces":    strings.ReplaceAll(cleanEnvFile, "\n", " \n\t"),
	} {
		if actual, err := parseEnvFile(inputText); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("%s: the environment is %q (error %v), expected %q", name, actual, err, expected)
		}
	}
	for inputText, message := range map[string]string{
		"A=1\n9=x":        "line 2",
		"A=\"open\nstill": "line 1 has an unterminated quote", "A='": "quote", "\xff\xfeA\x00": "UTF-16",
	} {
		_, err := parseEnvFile(inputText)
		testutil.AssertError(t, err, message)
	}
}

func TestEnvFileKeepsBytesThatAreNotUTF8(t *testing.T) {
	for _, byteOrderMark := range []string{"", "\ufeff"} {
		env := testutil.Must(parseEnvFile(byteOrderMark + "A=caf\xe9"))
		testutil.AssertEqual(t, "A", env.getVariable("A"), "caf\xe9")
	}
}

func FuzzEnvFile(f *testing.F) {
	f.Add(cleanEnvFile)
	f.Add("A='\r\nB")
	f.Fuzz(func(t *testing.T, inputText string) {
		env, err := parseEnvFile(inputText)
		if err != nil || slices.ContainsFunc(env, func(entry string) bool { return strings.ContainsAny(entry, "'\r") }) {
			return
		}
		var quotedText strings.Builder
		for _, entry := range env {
			quotedText.WriteString(strings.Replace(entry, "=", "='", 1) + "'\r\n")
		}
		if reparsedEnv, err := parseEnvFile(quotedText.String()); err != nil || !slices.Equal(reparsedEnv, env) {
			t.Errorf("%q after a round trip is %q (%v)", env, reparsedEnv, err)
		}
	})
}
