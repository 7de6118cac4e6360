package config

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// formatManualRows returns each key of s with its default, formatted as the first two cells of the manual's tables.
func formatManualRows(prefix string, s section) (rows []string) {
	for _, setting := range s {
		if subsection, isSection := setting.binding.(section); isSection {
			rows = append(rows, formatManualRows(prefix+setting.key+".", subsection)...)
		} else if functions, ok := setting.binding.(funcBinding); ok && functions.encodeFunc == nil {
			rows = append(rows, fmt.Sprintf("| `%s` | |", setting.key))
		} else {
			rows = append(rows, fmt.Sprintf("| `%s%s` | `%s` |", prefix, setting.key, formatInlineYAML(setting.binding.encode())))
		}
	}
	return rows
}

func TestManualListsEveryKeyAndDefault(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	testutil.RequireNoError(t, err)
	minimalConfig := mustParse(t, "user_limit: {}\nnotify: [{command: x}]")
	minimalConfig.NotifyRules[0].Command = nil
	expected := slices.Concat(
		formatManualRows("", getClusterSettings(messages.DefaultConfig())),
		formatManualRows("", new(parser).getSettings(new(messages.NewQueue("root.a")), &structureKeys{})),
		formatManualRows("user_limit.", getUserLimitSettings(minimalConfig.Queues[0].UserLimit)),
		formatManualRows("budget.", getBudgetSettings(newUnlimitedBudget())),
		formatManualRows("notify[].", getNotifySettings(&minimalConfig.NotifyRules[0])),
		formatManualRows("rules[].", getRuleSettings(&messages.Rule{Kind: messages.RuleQueue}, &messages.Access{})),
	)
	actual := regexp.MustCompile("(?m)^\\| `[a-z_.\\[\\]]+` \\|( `[^`]*`)? \\|").FindAllString(string(page), -1)
	if diff := cmp.Diff(slices.Sorted(slices.Values(expected)), slices.Sorted(slices.Values(actual))); diff != "" {
		t.Errorf("from the code to the manual:\n%s", diff)
	}
	for _, block := range strings.Split(string(page), "```yaml\n")[1:] {
		example, _, _ := strings.Cut(block, "```")
		mustParse(t, example)
	}
}
