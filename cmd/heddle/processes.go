package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

func newDevCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a complete cluster in this process",
		Example: "  heddle dev\n  heddle dev --nodes 1000 --simulate --cpu 32 --mem 128G",
	}
	var options local.Options
	process := addProcessFlags(cmd, client.DevDir())
	cmd.Flags().IntVar(&options.Nodes, "nodes", 1, "run `N` nodes, named dev-1 and so on")
	cmd.Flags().BoolVar(&options.Simulate, "simulate", false, "start no processes: a task runs until it is stopped")
	serverFlagSet, node := addServerFlags(cmd), addNodeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options.Server, err = serverFlagSet.buildOptions(cmd, process)
		if err != nil {
			return err
		}
		options.Node = node.description
		if err := options.Check(); err != nil {
			return wrapUsageError(err)
		}
		ctx, stop := newSignalContext(cmd)
		defer stop()
		restrictStdout(cmd) // local.Run prints the admin's sign-in link.
		server.ConfigureGC()
		return local.Run(ctx, options, cmd.OutOrStdout())
	}
	return cmd
}

func newServerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "server", Short: "Run a server, standalone or as one of a replicated cluster",
		Example: "  heddle server --listen 0.0.0.0:7460\n  heddle server --cluster cluster.json",
	}
	process, serverFlagSet := addProcessFlags(cmd, getDefaultDataDir("server")), addServerFlags(cmd)
	flags, o := cmd.Flags(), &serverFlagSet.options
	flags.StringVar(&o.ClusterFile, "cluster", "", "run as one of the servers in this `FILE` from heddle cluster init")
	flags.StringVar(&o.NATS.URL, "nats-url", "", "store the journal in the existing NATS at this `URL`, or a comma-separated list")
	flags.StringSliceVar(&o.NATS.Monitors, "nats-monitor", nil,
		"to verify fsync: each NATS server's monitoring `URL`, or a nats:// URL of the system account"+repeatableSuffix)
	flags.StringVar(&o.NATS.Creds, "nats-creds", "", "the credentials `FILE` for --nats-url")
	flags.StringVar(&o.NATS.CA, "nats-ca", "", "the PEM `FILE` of the CA certificate for --nats-url")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options, err := serverFlagSet.buildOptions(cmd, process)
		if err != nil {
			return err
		}
		abortOnCrash()
		ctx, stop := newSignalContext(cmd)
		defer stop()
		server.ConfigureGC()
		return server.Run(ctx, options)
	}
	return cmd
}

func newAgentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "agent", Short: "Run this machine as a node of a cluster",
		Example: "  heddle agent --join @token.txt\n  heddle agent --join @token.txt --name gpu-7 --label disk=ssd",
	}
	var options agent.Options
	var join string
	process := addProcessFlags(cmd, getDefaultDataDir("agent"))
	cmd.Flags().StringVar(&join, "join", "", "the `TOKEN` from heddle node token, or @FILE; needed only at the first start")
	cmd.Flags().Var(&flagValue{typeName: "NAME", set: newNameSetter(&options.Name, "node")}, "name",
		"the node's name (default: the name it joined with, else the host name)")
	cmd.Flags().BoolVar(&options.Simulate, "simulate", false, "start no processes: a task runs until it is stopped")
	node := addNodeFlags(cmd)
	node.addPlacementFlags()
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options.DataDir, options.Log, options.Version = process.dataDir, process.newLogger(cmd), getBuildVersion()
		if node.isAnyFlagSet {
			options.Description = &node.description
		}
		options.Join, err = readJoinToken(join)
		if err != nil {
			return err
		}
		abortOnCrash()
		ctx, stop := newSignalContext(cmd)
		defer stop()
		return agent.Run(ctx, options)
	}
	return cmd
}

// abortOnCrash makes a panic or a fatal runtime error end in SIGABRT. Go's default is exit status 2,
// which equals exitUsage and so prevents a restart by systemd.
func abortOnCrash() { debug.SetTraceback("crash") }

// maxJoinTokenBytes is the size limit of the file that --join @FILE names.
const maxJoinTokenBytes = 1 << 20

func readJoinToken(tokenText string) (*identity.JoinToken, error) {
	if tokenText == "" {
		return nil, nil
	}
	if path, isInFile := strings.CutPrefix(tokenText, "@"); isInFile {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the join token: %w", err)
		}
		defer file.Close()
		tokenText, err = textfile.Read(file, path, maxJoinTokenBytes)
		if err != nil {
			return nil, fmt.Errorf("cannot read the join token: %w", err)
		}
	}
	token, err := identity.ParseJoinToken(tokenText)
	return &token, err
}
