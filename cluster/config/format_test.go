package config

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestDeclaredYAMLNamesTheDefaultPolicyOfAStoredConfiguration(t *testing.T) {
	const blockSource = "# A comment.\nqueues:\n  - name: a\n"
	for _, source := range []string{
		blockSource, "---\n" + blockSource, "\ufeff" + blockSource, "{queues: [{name: a}]}", "  queues: [{name: a}]",
		"# Only a comment.", "{}",
	} {
		storedConfig, err := Parse(source)
		if err != nil {
			t.Fatal(err)
		}
		if declaredYAML := GetDeclaredYAML(storedConfig); declaredYAML != source {
			t.Errorf("the YAML of a current configuration is %q, expected %q", declaredYAML, source)
		}
		for i := range storedConfig.Queues {
			storedConfig.Queues[i].Order = messages.OrderDRF
		}
		declaredYAML := GetDeclaredYAML(storedConfig)
		declaredConfig, err := Parse(declaredYAML)
		if err != nil {
			t.Fatal(err)
		}
		if changes := Diff(storedConfig, declaredConfig); len(changes) > 0 {
			t.Errorf("applying %q changes %v, expected no change", declaredYAML, changes)
		}
		if source == blockSource && !strings.HasSuffix(declaredYAML, source) {
			t.Errorf("the YAML is %q, expected it to retain %q", declaredYAML, source)
		}
	}
}

func TestDefaultPolicyIsRejectedUnderAFairParent(t *testing.T) {
	_, err := Parse("{policy: fair, queues: [{name: a, policy: default}]}")
	if expected := "cannot use fairshare under a fair parent"; err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("the error is %v, expected it to contain %q", err, expected)
	}
}
