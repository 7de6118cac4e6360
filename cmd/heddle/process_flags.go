package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/agent/relay"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
)

const repeatableSuffix = " (repeatable)"

// processFlags are the flags common to the dev, server and agent commands.
type processFlags struct {
	dataDir  string
	logLevel hclog.Level
	logJSON  bool
}

func addProcessFlags(cmd *cobra.Command, dataDir string) *processFlags {
	f, flags := &processFlags{logLevel: hclog.Info}, cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.dataDir, "data-dir", dataDir, "the `DIR` that stores this process's state")
	flags.Var(&flagValue{typeName: "LEVEL", defaultText: "info", set: func(flagText string) error {
		f.logLevel = hclog.LevelFromString(flagText)
		if f.logLevel == hclog.NoLevel {
			return fmt.Errorf("unknown log level %q; use trace, debug, info, warn, error or off", flagText)
		}
		return nil
	}}, "log-level", "the minimum level to log: trace, debug, info, warn, error or off")
	flags.BoolVar(&f.logJSON, "log-json", false, "log one JSON object per line")
	cmd.Long = cmd.Short + ".\n\nEach flag has an environment variable: --data-dir is HEDDLE_DATA_DIR. " +
		"That of a repeatable flag takes a comma-separated list."
	cmd.Args = cobra.NoArgs
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := readEnvironmentFlags(cmd); err != nil {
			return err
		}
		if f.dataDir == "" {
			return errors.New("--data-dir is empty; specify a directory")
		}
		f.dataDir, err = filepath.Abs(f.dataDir)
		return err
	}
	return f
}

// getDefaultDataDir returns the default data directory of process, which is "server" or "agent".
func getDefaultDataDir(process string) string {
	if os.Geteuid() == 0 {
		return filepath.Join("/var/lib/heddle", process)
	}
	return filepath.Join(filepath.Dir(client.DevDir()), process)
}

func (f *processFlags) newLogger(cmd *cobra.Command) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: cmd.Name(), Level: f.logLevel, JSONFormat: f.logJSON, Output: cmd.ErrOrStderr()})
}

// readEnvironmentFlags sets each flag that is absent from the command line from its HEDDLE_* environment variable.
func readEnvironmentFlags(cmd *cobra.Command) (err error) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		name := "HEDDLE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		values := []string{os.Getenv(name)}
		if flag.Changed || values[0] == "" {
			return
		}
		if strings.HasSuffix(flag.Usage, repeatableSuffix) {
			values = strings.Split(values[0], ",")
		}
		for _, value := range values {
			if setErr := flag.Value.Set(strings.TrimSpace(value)); setErr != nil {
				err = fmt.Errorf("%s: %w", name, setErr)
			}
		}
		flag.Changed = true
	})
	return err
}

// serverFlags are the flags common to the dev and server commands.
type serverFlags struct {
	options    server.Options
	configPath string
}

func addServerFlags(cmd *cobra.Command) *serverFlags {
	f, flags := &serverFlags{options: server.Options{NodeTimeout: server.DefaultNodeTimeout}}, cmd.Flags()
	o := &f.options
	flags.StringVar(&o.Listen, "listen", "",
		"serve HTTP at `HOST:PORT`, with TLS unless on loopback; NATS uses the next two ports (default "+server.DefaultListen+")")
	flags.StringVar(&o.Advertise, "advertise", "", "the `HOST[:PORT]` that clients and agents connect to, if it differs from --listen")
	flags.StringVar(&o.YARNRPC, "yarn-rpc", "",
		"serve Hadoop RPC at `HOST:PORT` for Spark; its encryption is weaker than TLS (default: off)")
	flags.StringVar(&f.configPath, "config", "", "the initial configuration `FILE`; for later changes use heddle config apply")
	flags.IntVar(&o.Planners, "planners", 1, "run `N` planners in parallel")
	addDurationFlag(cmd, &o.NodeTimeout, "node-timeout", "mark a node lost after this duration without a heartbeat")
	flags.StringVar(&o.TLS.Cert, "tls-cert", "", "the PEM `FILE` of a certificate to use instead of the generated one")
	flags.StringVar(&o.TLS.Key, "tls-key", "", "the PEM `FILE` of the certificate's private key")
	flags.StringVar(&o.TLS.CA, "tls-ca", "", "the PEM `FILE` of the CA certificate, unless it is in the system trust store")
	return f
}

func (f *serverFlags) buildOptions(cmd *cobra.Command, process *processFlags) (server.Options, error) {
	o := f.options
	o.DataDir, o.Log, o.Version = process.dataDir, process.newLogger(cmd), getBuildVersion()
	if o.Planners == 0 || o.NodeTimeout == 0 {
		return o, newUsageErrorf("--planners is %d and --node-timeout is %s; they cannot be zero; "+
			"omit them to use the defaults", o.Planners, o.NodeTimeout)
	}
	err := wrapUsageError(o.Validate())
	if err == nil && f.configPath != "" {
		o.Config, err = config.Load(f.configPath)
	}
	return o, err
}

// nodeFlags are the node flags of the dev and agent commands.
type nodeFlags struct {
	cmd          *cobra.Command
	description  agent.Description
	isAnyFlagSet bool
}

func addNodeFlags(cmd *cobra.Command) *nodeFlags {
	f := &nodeFlags{cmd: cmd, description: agent.Description{Amounts: map[messages.ResourceName]int64{}}}
	d := &f.description
	f.addFlag("cpu", "CORES", "the cores to allocate (default: the machine's; overcommit is allowed)", f.newAmountSetter(messages.CPU))
	f.addFlag("mem", "SIZE", "the memory to allocate, such as 64G (default: the machine's)", f.newAmountSetter(messages.Mem))
	f.addFlag("gpu", "N", "the GPUs to allocate (default: the machine's)", f.newAmountSetter(messages.GPU))
	f.addFlag("resource", "NAME=N", "a custom resource to allocate"+repeatableSuffix, newResourceSetter(f.newAmountSetter))
	f.addFlag("min-free-mem", "SIZE", "start no tasks while the machine's available memory is below this",
		func(flagText string) (err error) {
			d.MinFreeMem, err = messages.ParseMem(flagText)
			return err
		})
	f.addFlag("max-load", "LOAD", "start no tasks while the load average is above this", newPositiveFloatSetter(&d.MaxLoad))
	f.addFlag("max-starts-per-second", "RATE", "the maximum task start rate", newPositiveFloatSetter(&d.MaxStartsPerSecond))
	f.addTaskLimitFlags()
	return f
}

// addPlacementFlags adds the node flags that only the agent command accepts.
func (f *nodeFlags) addPlacementFlags() {
	d := &f.description
	f.addFlag("rack", "RACK", "the node's rack", newNameSetter(&d.Rack, "rack"))
	f.addFlag("partition", "PARTITION", "the node's partition", newNameSetter(&d.Partition, "partition"))
	f.addFlag("hostname", "NAME", "the name or IP address by which other nodes reach this one (default: the host's name)",
		func(flagText string) error {
			d.Hostname = flagText
			return relay.CheckHostname(flagText)
		})
	f.addFlag("yarn-port", "PORT", "the port for YARN masters, if the servers have --yarn-rpc (default: any free port)",
		func(flagText string) (err error) {
			d.YARNPort, err = relay.ParsePort(flagText)
			return err
		})
	f.addFlag("label", "K=V", "a label that jobs can require"+repeatableSuffix, func(flagText string) error {
		key, value, hasSeparator := strings.Cut(flagText, "=")
		if !hasSeparator {
			return fmt.Errorf("invalid label %q; use K=V, such as disk=ssd", flagText)
		}
		d.Labels = slices.DeleteFunc(d.Labels, func(label messages.Label) bool { return label.Key == key })
		d.Labels = append(d.Labels, messages.Label{Key: key, Value: value})
		return messages.CheckLabels(d.Labels)
	})
	f.addFlag("run-as", "USER", "run all tasks as this account instead of their submitters", newNameSetter(&d.RunAs, "user"))
}

func (f *nodeFlags) addFlag(name, kind, usage string, set func(string) error) {
	f.cmd.Flags().Var(&flagValue{typeName: kind, set: func(flagText string) error {
		f.isAnyFlagSet = true
		return set(flagText)
	}}, name, usage)
}

func (f *nodeFlags) newAmountSetter(resource messages.ResourceName) func(string) error {
	return func(flagText string) (err error) {
		f.description.Amounts[resource], err = messages.ParseAmount(resource, flagText)
		return err
	}
}

// newResourceSetter returns a flag setter that parses NAME=N and passes N to the setter of resource NAME.
func newResourceSetter(newSetter func(messages.ResourceName) func(string) error) func(string) error {
	return func(flagText string) error {
		name, amount, hasSeparator := strings.Cut(flagText, "=")
		if !hasSeparator {
			return fmt.Errorf("invalid resource %q; use NAME=N, such as licence=4", flagText)
		}
		if err := messages.CheckName("resource", name); err != nil {
			return err
		}
		return newSetter(messages.ResourceName(name))(amount)
	}
}

func newNameSetter[Name ~string](target *Name, nameKind string) func(string) error {
	return func(flagText string) error {
		*target = Name(flagText)
		if flagText == "" {
			return nil
		}
		return messages.CheckName(nameKind, *target)
	}
}

func newPositiveFloatSetter(target *float64) func(string) error {
	return func(flagText string) (err error) {
		*target, err = strconv.ParseFloat(flagText, 64)
		if err != nil || !(*target > 0) || math.IsInf(*target, 0) {
			return fmt.Errorf("invalid value %q; use a number above 0, or omit the flag for no limit", flagText)
		}
		return nil
	}
}
