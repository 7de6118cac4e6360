package yamldoc

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// FormatSuggestion returns a hint that names the entry of candidates closest to word, or all candidates if no entry is
// close.
func FormatSuggestion(word string, candidates []string) string {
	if nearestName := FindNearestWord(word, candidates); nearestName != "" {
		return fmt.Sprintf("did you mean %q?", nearestName)
	}
	return "use one of " + strings.Join(candidates, ", ")
}

// FindNearestWord returns the entry of candidates with the smallest edit distance to word, or "" if no entry is close.
func FindNearestWord(word string, candidates []string) string {
	const maxWordLength = 64
	normalizeWord := func(s string) string { return separators.Replace(strings.ToLower(s[:min(len(s), maxWordLength)])) }
	word = normalizeWord(word)
	bestMatch, minDistance := "", 2+len(word)/4
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(word, normalizeWord(candidate)); distance < minDistance {
			bestMatch, minDistance = candidate, distance
		}
	}
	return bestMatch
}

// NewUnknownKeyError returns the error for a key that is not in validKeys.
func NewUnknownKeyError(key *Node, validKeys []string) error {
	return Errorf(key, "unknown key %q; %s", key.Value, FormatSuggestion(key.Value, validKeys))
}
