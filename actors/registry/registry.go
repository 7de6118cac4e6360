// Package registry lists the kinds of actor in a server. The production server and the simulator both use it.
// It is internal.
package registry

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/application"
	"github.com/heddle-scheduler/heddle/actors/artifacts"
	"github.com/heddle-scheduler/heddle/actors/auth"
	"github.com/heddle-scheduler/heddle/actors/ledger"
	"github.com/heddle-scheduler/heddle/actors/nodelink"
	"github.com/heddle-scheduler/heddle/actors/notifier"
	"github.com/heddle-scheduler/heddle/actors/planner"
	"github.com/heddle-scheduler/heddle/actors/queue"
	"github.com/heddle-scheduler/heddle/actors/restore"
	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/messages"
)

// constructors maps each kind of actor to the constructor of both its parent and its children.
var constructors = map[messages.Kind]func(*actors.Cluster, messages.Address) actors.Actor{
	messages.KindApp:             application.New,
	messages.KindQueue:           queue.New,
	messages.KindLink:            nodelink.New,
	messages.KindTrigger:         trigger.New,
	messages.KindPlanner:         planner.New,
	messages.KindUserTokens:      auth.NewUserTokens,
	messages.KindNotifier:        notifier.New,
	messages.KindNodeCredentials: auth.NewNodeCredentials,
	messages.KindBrowserSessions: auth.NewBrowserSessions,
	messages.KindRestore:         restore.New,
	messages.KindArtifacts:       artifacts.New,
	messages.KindLedger:          ledger.New,
}

// NewFactory returns the factory that constructs a server's actors by address.
func NewFactory(cluster *actors.Cluster) actors.Factory {
	return func(address messages.Address) actors.Actor { return constructors[address.Kind](cluster, address) }
}

// ListInitialAddresses returns the addresses of the actors that start in every term, in addition to the actors that
// have records in the journal.
func ListInitialAddresses(cluster *actors.Cluster) []messages.Address {
	var addresses []messages.Address
	for _, kind := range slices.Sorted(maps.Keys(constructors)) {
		if kind != messages.KindPlanner {
			addresses = append(addresses, messages.Address{Kind: kind})
			continue
		}
		for index := range cluster.PlannerCount {
			addresses = append(addresses, messages.PlannerAt(index))
		}
	}
	return addresses
}
