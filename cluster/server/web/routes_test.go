package web

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestEveryAPIPathInTheScriptsAcceptsASession(t *testing.T) {
	pathPattern, parameterPattern := regexp.MustCompile("['`](/v1/[^'`]*)"), regexp.MustCompile(`\$?\{[^}]*\}`)
	var sessionPaths []string
	for _, route := range sessionAPIRoutes {
		_, path, _ := strings.Cut(route, " ")
		sessionPaths = append(sessionPaths, parameterPattern.ReplaceAllString(path, "*"))
	}
	pathCount := 0
	for _, fileName := range testutil.Must(filepath.Glob("assets/*.js")) {
		for _, match := range pathPattern.FindAllStringSubmatch(string(testutil.Must(os.ReadFile(fileName))), -1) {
			pathCount++
			if !slices.Contains(sessionPaths, parameterPattern.ReplaceAllString(match[1], "*")) {
				t.Errorf("%s requests %s, which is not in sessionAPIRoutes", fileName, match[1])
			}
		}
	}
	testutil.AssertEqual(t, "whether the scripts have API paths", pathCount > 0, true)
}
