package launch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// launcherVariable is the environment variable that contains the launch script. The script includes environment values
// and secrets, which a command line would expose to every user of the node.
const launcherVariable = "HEDDLE_YARN_LAUNCHER"

// scriptPrologue begins the emulation of a NodeManager's launch script. Its format argument is the application's id
// without its prefix. A master is task 0, and its attempt's container 1.
const scriptPrologue = `unset ` + launcherVariable + `
printf -v CONTAINER_ID 'container_%s_%%02d_%%06d' "$HEDDLE_TASK_ATTEMPT" $((HEDDLE_TASK_INDEX + 1))
heddle_log_directory=$PWD/container-logs
/bin/mkdir -p "$heddle_log_directory" tmp || exit
export CONTAINER_ID NM_HOST="$HEDDLE_NODE" NM_PORT=0 NM_HTTP_PORT=0
export LOCAL_DIRS="$PWD" LOCAL_USER_DIRS="$PWD" LOG_DIRS="$heddle_log_directory"
`

// findJavaScript derives JAVA_HOME from PATH, unless the node's login environment sets it.
const findJavaScript = `if [[ -z $JAVA_HOME ]]; then
  if JAVA_HOME=$(type -P java); then
    JAVA_HOME=$(/bin/readlink -f "$JAVA_HOME")
    export JAVA_HOME=${JAVA_HOME%/bin/java}
  else
    echo "heddle: node $HEDDLE_NODE has no java in $PATH; install Java, or set JAVA_HOME in /etc/environment" >&2
  fi
fi
`

// The two ways to run the command, which is $1. The trap prevents the launcher from exiting while the command handles
// a stop signal.
const (
	runCommandScript = `trap : TERM INT HUP
/bin/bash -c "export JVM_PID=\$\$; ${1//<LOG_DIR>/"$heddle_log_directory"}"
`
	runQuotedCommandScript = `trap : TERM INT HUP
eval '/bin/bash -c "export JVM_PID=\$\$; '"${1//<LOG_DIR>/"$heddle_log_directory"}"'"'
`
)

// scriptEpilogue copies the files in LOG_DIRS to standard output, as the working directory is deleted with the task.
const scriptEpilogue = `heddle_exit_status=$?
shopt -s globstar dotglob
for heddle_log_file in "$heddle_log_directory"/**; do
  if [[ -f $heddle_log_file && -s $heddle_log_file ]]; then
    printf '\n==> %s <==\n' "${heddle_log_file#"$heddle_log_directory"/}"
    /bin/cat "$heddle_log_file"
  fi
done
exit $heddle_exit_status
`

const logDirectoryMarker = "<LOG_DIR>"

// nodeAddressVariables describe one node. Spark's master copies its SPARK variables to executors on other nodes, so a
// container must not inherit these from its node's login environment.
var nodeAddressVariables = []string{"SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME", "SPARK_PUBLIC_DNS"}

var (
	// getLogRedirectPattern captures the rest of the word too, so that a file name that the shell completes is recognised.
	getLogRedirectPattern     = messages.CompileLazily(`(?:\s[12&])?>>?\s*(<LOG_DIR>/[\w./-]+)([^\s;&|)<>]*)`)
	getLogFilePattern         = messages.CompileLazily(`<LOG_DIR>/[\w./-]+`)
	getMarkerReferencePattern = messages.CompileLazily(`\{\{(\w+)\}\}`)
	getShellReferencePattern  = messages.CompileLazily(`\$\{?#?([A-Za-z_]\w*)`)
	getShellNamePattern       = messages.CompileLazily(`^[A-Za-z_]\w*$`)
	getQuotingTokenPattern    = messages.CompileLazily(`(?s)\\.?|"`)
)

// buildCommand returns the command line and the environment that run c as a NodeManager does. applicationNumbers is
// the application's id without its prefix, and setupScript runs before the variables of c are expanded.
func (c *Context) buildCommand(applicationNumbers, setupScript string) ([]string, map[string]string) {
	env, expandableVariables := splitVariables(c.Variables)
	var script strings.Builder
	fmt.Fprintf(&script, scriptPrologue, applicationNumbers)
	if c.mentionsText("JAVA_HOME") {
		script.WriteString(findJavaScript)
	}
	script.WriteString(setupScript)
	for _, name := range nodeAddressVariables {
		if _, isSet := env[name]; !isSet && c.IsQuoted {
			fmt.Fprintf(&script, "unset %s\n", name)
		}
	}
	script.WriteString(formatExports(c.Variables, expandableVariables))
	if c.IsQuoted {
		script.WriteString(runQuotedCommandScript)
	} else {
		script.WriteString(runCommandScript)
	}
	env[launcherVariable] = script.String() + scriptEpilogue
	command := expandMarkers(removeLogRedirects(c.Command))
	return []string{"/bin/bash", "-c", `eval "$` + launcherVariable + `"`, "yarn-launcher", command}, env
}

// mentionsText reports whether the command or the value of a variable contains substring.
func (c *Context) mentionsText(substring string) bool {
	return strings.Contains(c.Command, substring) ||
		slices.ContainsFunc(c.Variables, func(v Variable) bool { return strings.Contains(v.Value, substring) })
}

// splitVariables separates the values that are passed unchanged from those that the shell must expand.
func splitVariables(variables []Variable) (literal, expandableVariables map[string]string) {
	literal, expandableVariables = map[string]string{}, map[string]string{}
	for _, v := range variables {
		delete(literal, v.Key)
		delete(expandableVariables, v.Key)
		value := expandMarkers(strings.ReplaceAll(v.Value, logDirectoryMarker, "${LOG_DIRS}"))
		if strings.ContainsAny(value, "$`") && getShellNamePattern().MatchString(v.Key) {
			expandableVariables[v.Key] = value
		} else {
			literal[v.Key] = strings.ReplaceAll(v.Value, "<CPS>", ":")
		}
	}
	return literal, expandableVariables
}

func expandMarkers(template string) string {
	return getMarkerReferencePattern().ReplaceAllString(strings.ReplaceAll(template, "<CPS>", ":"), "$${$1}")
}

// removeLogRedirects removes the redirects to log files from command, so that `heddle logs` shows the output while the
// task runs. Redirects to a file that command also references elsewhere are retained.
func removeLogRedirects(command string) string {
	otherUses := map[string]bool{}
	for _, file := range getLogFilePattern().FindAllString(getLogRedirectPattern().ReplaceAllString(command, ""), -1) {
		otherUses[file] = true
	}
	return getLogRedirectPattern().ReplaceAllStringFunc(command, func(redirect string) string {
		groups := getLogRedirectPattern().FindStringSubmatch(redirect)
		if otherUses[groups[1]] || groups[2] != "" {
			return redirect
		}
		return ""
	})
}

// formatExports returns an export line for each entry of values, ordered after the entries that it references. It
// deletes every entry from values.
func formatExports(variables []Variable, values map[string]string) string {
	var exports strings.Builder
	var writeExport func(name string)
	writeExport = func(name string) {
		value, isPending := values[name]
		if !isPending {
			return
		}
		delete(values, name)
		for _, reference := range getShellReferencePattern().FindAllStringSubmatch(value, -1) {
			writeExport(reference[1])
		}
		fmt.Fprintf(&exports, "export %s=\"%s\"\n", name, escapeBareQuotes(value))
	}
	for _, v := range variables {
		writeExport(v.Key)
	}
	return exports.String()
}

// escapeBareQuotes escapes the double quotes and a trailing backslash in value, which would terminate the quoted
// string. A value with a command substitution is shell code, so its quotes are not escaped.
func escapeBareQuotes(value string) string {
	if strings.Contains(value, "$(") || strings.Contains(value, "`") {
		return value
	}
	return getQuotingTokenPattern().ReplaceAllStringFunc(value, func(token string) string {
		if len(token) == 1 {
			return `\` + token
		}
		return token
	})
}
