package install

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"text/template"

	"github.com/heddle-scheduler/heddle/messages"
)

//go:embed unit.tmpl
var unitTemplate string

// Unit describes the systemd service of a server or an agent.
type Unit struct {
	// Process is "server" or "agent".
	Process string
	Program string
	Flags   []string
	// Account is the user that runs the service. If Account is empty, the service runs as root.
	Account messages.UserName
}

// Write writes the unit file to w.
func (u Unit) Write(w io.Writer) error {
	if err := messages.CheckName("user", cmp.Or(u.Account, "root")); err != nil {
		return err
	}
	if !filepath.IsAbs(u.Program) || strings.ContainsAny(u.Program, `"'\$`) || messages.Printable(u.Program) != u.Program {
		return fmt.Errorf("systemd cannot run %q; set --program to an absolute path without quotes, backslashes or dollar signs",
			u.Program)
	}
	functions := template.FuncMap{"quote": quoteArgument}
	return template.Must(template.New("unit").Funcs(functions).Parse(unitTemplate)).Execute(w, u)
}

// TaskDependencies lists the units that must be active while tasks run.
func (Unit) TaskDependencies() string {
	return "network-online.target remote-fs.target nss-user-lookup.target"
}

// DataDirArgument returns the systemd-run argument that forwards the agent's data directory.
func (u Unit) DataDirArgument() string {
	argument := "--setenv=HEDDLE_DATA_DIR=${HEDDLE_DATA_DIR}"
	for i := 1; i < len(u.Flags); i++ {
		if u.Flags[i-1] == "--data-dir" {
			argument = quoteArgument("--setenv=HEDDLE_DATA_DIR=" + u.Flags[i])
		}
	}
	return argument
}

// StopProperty returns the systemd-run argument that stops the agent's keepers when the transient unit stops. The
// argument must not reference a variable, because systemd 252 corrupts its dollar signs at each reload.
func (u Unit) StopProperty() string {
	return `--property=ExecStop="` + u.Program + `" systemd stop-keepers`
}

// quoteArgument quotes argument as one command-line argument in which systemd expands no specifier or variable.
func quoteArgument(argument string) string {
	if regexp.MustCompile(`^[\w/.,:=@+-]+$`).MatchString(argument) {
		return argument
	}
	return strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(argument))
}
