package slurm

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
)

// optionSet classifies the options of a command. Each field is in the notation of getopt.Define.
type optionSet struct {
	supported string
	// ignored options are hints, which cannot change a result.
	ignored string
	// rejected options would change a result, and have no equivalent.
	rejected string
}

func (s optionSet) buildTable() getopt.Table {
	return getopt.DefineOption(s.supported, s.ignored, s.rejected)
}

func (s optionSet) mergeOptions(extension optionSet) optionSet {
	return optionSet{
		s.supported + " " + extension.supported, s.ignored + " " + extension.ignored,
		s.rejected + " " + extension.rejected,
	}
}

// checkSettings returns an error that names the first rejected option in settings.
func (s optionSet) checkSettings(settings getopt.Settings) error {
	rejectedOptions := getopt.DefineOption(s.rejected)
	for _, setting := range settings {
		if _, isRejected := rejectedOptions.FindOption(setting.Name); isRejected {
			return fmt.Errorf("--%s is not supported: Heddle has no equivalent", setting.Name)
		}
	}
	for _, name := range settings.GetList("clusters") {
		if !slices.Contains([]string{clusterName, "all", "-1"}, name) {
			return fmt.Errorf("--clusters=%s is not supported: the only cluster is named %s; "+
				"select a cluster with HEDDLE_CONTEXT", name, clusterName)
		}
	}
	return nil
}

// parseQueryOptions parses the command line of a command that submits nothing. variables has the lower precedence.
func (call *invocation) parseQueryOptions(
	options optionSet, args []string, variables string,
) (getopt.Settings, []string, error) {
	table := options.buildTable()
	settings, operands, err := table.ParseInterspersed(args)
	if err != nil {
		return nil, nil, err
	}
	if err := call.printRequestedHelp(options, settings); err != nil {
		return nil, nil, err
	}
	variableSettings := readVariables(table, strings.ToUpper(call.name)+"_", variables)
	variableSettings = slices.DeleteFunc(variableSettings, func(setting getopt.Setting) bool {
		return settings.Has(setting.Name)
	})
	settings = append(variableSettings, settings...)
	return settings, operands, options.checkSettings(settings)
}

// printRequestedHelp handles --help, --usage and --version. If one is set, it returns an error with exit status 0.
func (call *invocation) printRequestedHelp(options optionSet, settings getopt.Settings) error {
	switch {
	case settings.Has("version"):
		fmt.Fprintln(call.stdout, "slurm", slurmVersion)
	case settings.Has("help", "usage"):
		fmt.Fprintf(call.stdout, "Usage: %s %s\nHeddle's implementation of the Slurm %s command.\n",
			call.name, call.synopsis, slurmVersion)
		call.printOptions("Supported", options.supported)
		call.printOptions("Accepted and ignored", options.ignored)
		call.printOptions("Rejected", options.rejected)
	default:
		return nil
	}
	return statusError{}
}

func (call *invocation) printOptions(title, definitions string) {
	table := getopt.DefineOption(definitions)
	if len(table) > 0 {
		fmt.Fprintf(call.stdout, "\n%s:\n", title)
	}
	slices.SortFunc(table, func(a, b getopt.Option) int {
		return slices.Compare(a.LongNames, b.LongNames)
	})
	for _, option := range table {
		shortForm := ""
		if option.ShortName != 0 {
			shortForm = fmt.Sprintf("-%c,", option.ShortName)
		}
		argument := map[getopt.Arity]string{getopt.RequiredArgument: "=VALUE", getopt.OptionalArgument: "[=VALUE]"}
		fmt.Fprintf(call.stdout, "  %3s --%s%s\n", shortForm, option.LongNames[0], argument[option.Arity])
	}
}

// readVariables returns a setting for each environment variable that is set and whose option is in table. An element of
// bindings is SUFFIX:OPTION, or only OPTION if the variable's suffix is that name in upper case.
func readVariables(table getopt.Table, prefix, bindings string) getopt.Settings {
	var settings getopt.Settings
	for binding := range strings.FieldsSeq(bindings) {
		suffix, name, hasSuffix := strings.Cut(binding, ":")
		if !hasSuffix {
			suffix, name = strings.ToUpper(strings.ReplaceAll(binding, "-", "_")), binding
		}
		value, isSet := os.LookupEnv(prefix + suffix)
		if !isSet {
			continue
		}
		option, isDefined := table.FindOption(name)
		isDisabled := option.Arity == getopt.NoArgument && (value == "0" || strings.EqualFold(value, "no"))
		isEmpty := option.Arity == getopt.RequiredArgument && value == ""
		if isDefined && !isDisabled && !isEmpty {
			settings = append(settings, getopt.Setting{Name: name, Value: value})
		}
	}
	return settings
}

// valueReader converts the values of options, and retains the first error.
type valueReader struct {
	getopt.Settings
	err error
}

// optionsWithExitFailed lists the options whose invalid values Slurm rejects with exitFailed.
const optionsWithExitFailed = "array dependency ntasks"

// readValue returns the parsed value of the option name, or the zero value if it is not set.
func readValue[Value any](reader *valueReader, name string, parse func(string) (Value, error)) (value Value) {
	setting, isSet := reader.FindLast(name)
	if !isSet {
		return value
	}
	value, err := parse(setting.Value)
	if err != nil && reader.err == nil {
		reader.err = fmt.Errorf("invalid --%s specification: %w", name, err)
		if slices.Contains(strings.Fields(optionsWithExitFailed), name) {
			reader.err = statusError{exitFailed, reader.err}
		}
	}
	return value
}

// maxCount keeps the product of any two counts within the range of an int.
const maxCount = 1 << 24

func parseCount(countText string) (int, error) {
	count, err := strconv.Atoi(countText)
	if err != nil || count < 0 || count > maxCount {
		return 0, fmt.Errorf("%.100q is not a whole number of at most %d", countText, maxCount)
	}
	return count, nil
}

func parsePositiveCount(countText string) (int, error) {
	count, err := parseCount(countText)
	if err == nil && count == 0 {
		return 0, fmt.Errorf("the value is %s; it must be at least 1", countText)
	}
	return count, err
}

// newChoiceParser returns a parser that accepts only the values in choices, in either case.
func newChoiceParser(choices ...string) func(string) (string, error) {
	return func(choiceText string) (string, error) {
		if !slices.Contains(choices, strings.ToLower(choiceText)) {
			return "", fmt.Errorf("%.100q is not supported; expected one of %q", choiceText, choices)
		}
		return strings.ToLower(choiceText), nil
	}
}
