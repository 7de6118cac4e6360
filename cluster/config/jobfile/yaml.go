package jobfile

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
)

// Read applies the YAML file at path to job. The valid keys are "command" and the names in Settings.
func Read(job *client.Job, path string) error {
	yamlText, err := textfile.ReadFile(path, yamldoc.MaxBytes)
	if err != nil {
		return err
	}
	if err := Parse(job, yamlText, filepath.Dir(path)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Parse is like Read for the text of a file. The relative path of a local file is resolved against dir.
func Parse(job *client.Job, sourceText, dir string) error {
	document, err := yamldoc.Load(sourceText)
	if err != nil {
		return err
	}
	pairs, err := yamldoc.GetPairs(document)
	for _, pair := range sortImageFirst(pairs) {
		if err := SetKey(job, pair, dir); err != nil {
			return err
		}
	}
	return err
}

// sortImageFirst moves the key "image" to the front of pairs, because env_all depends on it.
func sortImageFirst(pairs []yamldoc.Pair) []yamldoc.Pair {
	isImage := func(pair yamldoc.Pair) bool { return strings.EqualFold(pair.Key.Value, "image") }
	if index := slices.IndexFunc(pairs, isImage); index > 0 {
		return slices.Concat(pairs[index:index+1], pairs[:index], pairs[index+1:])
	}
	return pairs
}

// ListKeys returns the valid keys of a job file.
func ListKeys() []string {
	keys := []string{"command"}
	for _, setting := range Settings {
		keys = append(keys, strings.ReplaceAll(setting.Name, "-", "_"))
	}
	return keys
}

// SetKey applies one entry of a YAML map to job. The key may use dashes or underscores.
func SetKey(job *client.Job, pair yamldoc.Pair, dir string) error {
	name := strings.ReplaceAll(strings.ToLower(pair.Key.Value), "_", "-")
	index := slices.IndexFunc(Settings, func(s Setting) bool {
		return s.Name == name || s.IsRepeatable && s.Name+"s" == name
	})
	var err error
	switch {
	case name == "command" && yamldoc.IsScalar(pair.Value) && strings.ContainsAny(pair.Value.Value, " \t\n"):
		err = yamldoc.Errorf(pair.Value, "the command is not split into arguments by a shell; expected a list, such as [echo, "+
			"hello] or [sh, -c, 'ls | wc']")
	case name == "command":
		job.Command, err = getItemTexts(pair.Value)
	case index < 0:
		return yamldoc.NewUnknownKeyError(pair.Key, ListKeys())
	case name == "commands" && !yamldoc.IsScalar(pair.Value):
		job.Commands, err = getItemTexts(pair.Value)
	case name == "commands" && pair.Value.Value != "-" && !filepath.IsAbs(pair.Value.Value):
		err = setCommands(job, filepath.Join(dir, pair.Value.Value))
	case name == "image":
		err = applySetting(job, Settings[index].withSetter(newImageSetter(dir)), pair.Value)
	case name == "mount":
		err = applySetting(job, Settings[index].withSetter(newMountSetter(dir)), pair.Value)
	case slices.Contains(localPathSettings, Settings[index].Name):
		err = applySetting(job, resolveLocalPaths(Settings[index], dir), pair.Value)
	default:
		err = applySetting(job, Settings[index], pair.Value)
	}
	return yamldoc.Locate(err, pair.Value, pair.Key.Value)
}

func applySetting(job *client.Job, setting Setting, node *yamldoc.Node) error {
	if !setting.IsRepeatable {
		value, err := yamldoc.GetText(node)
		if err != nil {
			return err
		}
		return setting.Set(job, value)
	}
	values, err := getItemTexts(node)
	if err != nil && strings.Contains(setting.Value, "=") {
		var pairs []yamldoc.Pair
		pairs, err = yamldoc.GetPairs(node)
		if err == nil {
			values, err = formatAssignments(pairs)
		}
	}
	for _, value := range values {
		if err := setting.Set(job, value); err != nil {
			return err
		}
	}
	return err
}

func getItemTexts(node *yamldoc.Node) ([]string, error) {
	items, err := yamldoc.GetItems(node)
	values := make([]string, len(items))
	for i, item := range items {
		values[i], err = yamldoc.GetText(item)
		if err != nil {
			return nil, err
		}
	}
	return values, err
}

// formatAssignments converts the entries of a map to the flag syntax KEY=VALUE.
func formatAssignments(pairs []yamldoc.Pair) ([]string, error) {
	var values []string
	for _, pair := range pairs {
		if yamldoc.IsNull(pair.Value) {
			return nil, yamldoc.Errorf(pair.Key,
				`the value of %q is missing; set a value, write "" for an empty string, or remove the entry`, pair.Key.Value)
		}
		value, err := yamldoc.GetText(pair.Value)
		if err != nil {
			return nil, yamldoc.Locate(err, pair.Value, pair.Key.Value)
		}
		if strings.Contains(pair.Key.Value, "=") {
			return nil, yamldoc.Errorf(pair.Key, "the name %q has an equals sign; expected NAME: VALUE", pair.Key.Value)
		}
		values = append(values, pair.Key.Value+"="+value)
	}
	return values, nil
}
