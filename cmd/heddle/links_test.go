//go:build linux

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestDocumentationLinksResolve(t *testing.T) {
	pages, _ := filepath.Glob(filepath.Join(repositoryRoot, "docs", "*.md"))
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range append(pages, filepath.Join(repositoryRoot, "README.md")) {
		for _, match := range link.FindAllStringSubmatch(readText(t, page), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			if match[2] != "" && !slices.Contains(listAnchors(readText(t, target)), match[2]) {
				t.Errorf("%s: %s has no heading #%s", page, target, match[2])
			}
		}
	}
}

func listAnchors(page string) (names []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for line := range strings.Lines(page) {
		if line[0] == '#' {
			names = append(names,
				strings.ReplaceAll(strings.TrimSpace(punctuation.ReplaceAllString(strings.ToLower(line), "")), " ", "-"))
		}
	}
	return names
}
