// Package launch is the part of the Slurm adapter that runs on a node. The launcher is the command of each batch job
// and of each task of a step: it completes the SLURM_* variables, and replaces itself with the user's program. It is a
// process of its own because only that process knows SLURM_TASK_PID before the program starts.
//
// The package imports only parts of the standard library that Go initializes early, so that a step's task starts
// before most of the binary is initialized. See cmd/heddle/launchentry.
package launch

import (
	"encoding/json"
	"fmt"
	"maps"
	"unicode/utf8"
)

const (
	// CommandName is the hidden subcommand of `heddle slurm` that runs the launcher.
	CommandName = "launch"
	// ScriptName is the name of the batch script's file on the node, and of its upload.
	ScriptName = "slurm_script"
	// DirectoryVariable names a private directory, which the srun processes of one allocation share.
	DirectoryVariable = "HEDDLE_SLURM_DIR"

	// binaryCommand is client.BinaryCommand.
	binaryCommand = "$HEDDLE_BIN"
	// specVariable contains the Spec. Unlike an argument, it is not visible to a node's other users.
	specVariable = "SLURM_HEDDLE_LAUNCH"
)

// Spec is the input of the launcher.
type Spec struct {
	// IsStep makes the launcher execute its arguments as a command, instead of passing them to the batch script.
	IsStep bool `json:"step,omitempty"`
	// Script is nil if the batch script is the upload ScriptName.
	Script []byte `json:"script,omitempty"`
	// ScriptPath is the file from which the script was read.
	ScriptPath string `json:"script_path,omitempty"`
	Directory  string `json:"directory,omitempty"`
	// Stdin, Stdout and Stderr are file name patterns. An empty Stderr means Stdout.
	Stdin        string `json:"stdin,omitempty"`
	Stdout       string `json:"stdout,omitempty"`
	Stderr       string `json:"stderr,omitempty"`
	IsAppendMode bool   `json:"append,omitempty"`
	IsArray      bool   `json:"array,omitempty"`
	// RawVariables contains the NAME=VALUE entries that are not UTF-8, which a job cannot store as text.
	RawVariables [][]byte `json:"raw_variables,omitempty"`
}

// BuildCommand returns the command that runs the launcher with args.
func BuildCommand(args []string) []string {
	return append([]string{binaryCommand, "slurm", CommandName}, args...)
}

// Encode returns the variables with which the launcher receives s, and passes environment to the user's program.
func (s Spec) Encode(environment Environment) (map[string]string, error) {
	variables := maps.Clone(environment)
	for name, value := range environment {
		if entry := name + "=" + value; !utf8.ValidString(entry) {
			s.RawVariables = append(s.RawVariables, []byte(entry))
			delete(variables, name)
		}
	}
	for _, path := range []string{s.Directory, s.Stdin, s.Stdout, s.Stderr} {
		if !utf8.ValidString(path) {
			return nil, fmt.Errorf("the path %.200q is not valid UTF-8; rename it", path)
		}
	}
	encodedSpec, err := json.Marshal(s)
	variables[specVariable] = string(encodedSpec)
	return variables, err
}

// DecodeSpec returns the Spec that Encode added to variables.
func DecodeSpec(variables map[string]string) (Spec, error) {
	var spec Spec
	if err := json.Unmarshal([]byte(variables[specVariable]), &spec); err != nil {
		return spec, fmt.Errorf("%s is not valid (%w); only sbatch and srun may start the launcher", specVariable, err)
	}
	return spec, nil
}
