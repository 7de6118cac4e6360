//go:build linux

package keeper

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
)

// environment is a list of KEY=VALUE entries. The last entry with a key takes precedence.
type environment []string

func (e environment) getVariable(key string) string {
	for _, entry := range slices.Backward(e) {
		if name, value, _ := strings.Cut(entry, "="); name == key {
			return value
		}
	}
	return ""
}

// deduplicateVariables removes overridden entries in place, because programs differ in which duplicate they use.
func (e environment) deduplicateVariables() environment {
	seenKeys := make(map[string]bool, len(e))
	writeIndex := len(e)
	for _, entry := range slices.Backward(e) {
		if name, _, _ := strings.Cut(entry, "="); !seenKeys[name] {
			seenKeys[name] = true
			writeIndex--
			e[writeIndex] = entry
		}
	}
	return e[writeIndex:]
}

func (p *taskPreparation) buildEnvironment() error {
	reservedVariables, err := p.buildReservedVariables()
	if err != nil {
		return err
	}
	p.env = slices.Concat(p.account.env, p.process.Env, reservedVariables)
	if p.process.EnvFile != "" {
		path, err := p.resolveFlagPath("--env-file", p.process.EnvFile)
		if err != nil {
			return err
		}
		entries, err := readEnvFile(path, p.env)
		if err != nil {
			return fmt.Errorf("%s cannot use the --env-file %s on node %s: %w",
				p.account.name, path, p.settings.Node, unwrapPathError(err))
		}
		p.env = slices.Concat(p.env, entries, reservedVariables)
	}
	p.env = p.env.deduplicateVariables()
	return nil
}

// buildReservedVariables returns the variables that a job cannot override.
func (p *taskPreparation) buildReservedVariables() (environment, error) {
	c := &p.startCommand.Container
	reservedVariables := environment{
		"PWD=" + p.dir,
		"HEDDLE_APP_ID=" + c.ID.App.String(),
		"HEDDLE_TASK_INDEX=" + strconv.Itoa(int(c.Task)),
		"HEDDLE_TASK_ATTEMPT=" + strconv.Itoa(int(c.Attempt)),
		"HEDDLE_NODE=" + string(p.settings.Node),
		"HEDDLE_HOSTNAME=" + p.hostname,
		"HEDDLE_CPUS=" + strconv.FormatFloat(p.launchSize.CPU.Cores(), 'f', -1, 64),
		"HEDDLE_MEM_MIB=" + strconv.FormatInt(int64(p.launchSize.Mem), 10),
		isolation.MarkerVariable + "=" + p.marker,
	}
	if p.uploadsDirectory != "" {
		reservedVariables = append(reservedVariables, uploadsVariable+"="+p.uploadsDirectory)
	}
	gpuVariables, err := p.buildGPUVariables()
	if err != nil {
		return nil, err
	}
	reservedVariables = append(reservedVariables, gpuVariables...)
	if p.binaryPath != "" {
		reservedVariables = append(reservedVariables, binaryVariable+"="+p.binaryPath)
	}
	if token := cmp.Or(c.MasterToken, c.JobToken); token != "" {
		path, err := p.writeContextFile(token)
		if err != nil {
			return nil, err
		}
		reservedVariables = append(reservedVariables, "HEDDLE_CONTEXT="+path)
	}
	return reservedVariables, nil
}
