package messages

import (
	"cmp"
	"fmt"
)

// Kind is the type of an actor, or of another endpoint that actors exchange messages with.
type Kind uint32

// Kinds are stored in the journal, so new values are appended.
const (
	KindClient  Kind = iota + 1 // One API request.
	KindApp                     // The parent actor owns job ids, idempotency keys and listings.
	KindQueue                   // The parent actor owns the configuration.
	KindLink                    // The parent actor owns node registration.
	KindTrigger                 // The parent actor owns trigger names and listings.
	KindPlanner
	KindNode   // Runs in an agent.
	KindKeeper // A node's keeper process, reached without NATS.
	KindOutput // An agent's endpoint for task output and attached streams.
	KindUserTokens
	KindNotifier
	KindNodeCredentials // Stores the hashes of node keys.
	KindBrowserSessions // Stores browser sessions and sign-in links.
	KindRestore         // Tracks the actors that the latest restore of a backup suspended.
	KindArtifacts       // Owns the ownership, quotas and retention of uploads.
	KindLedger          // Stores decayed usage and budget spending.
)

var kindNames = []string{
	"nobody", "client", "app", "queue", "link", "trigger", "planner", "node", "keeper", "output", "credentials",
	"notifier", "members", "browsers", "restore", "artifacts", "ledger",
}

func (k Kind) String() string { return getEnumName(kindNames, k) }

// The addresses of the singleton actors.
var (
	Apps            = Address{Kind: KindApp}
	Queues          = Address{Kind: KindQueue}
	Links           = Address{Kind: KindLink}
	Triggers        = Address{Kind: KindTrigger}
	UserTokenStore  = Address{Kind: KindUserTokens}
	Notifier        = Address{Kind: KindNotifier}
	NodeCredentials = Address{Kind: KindNodeCredentials}
	BrowserSessions = Address{Kind: KindBrowserSessions}
	Restore         = Address{Kind: KindRestore}
	Artifacts       = Address{Kind: KindArtifacts}
	UsageLedger     = Address{Kind: KindLedger}
)

// ClientAddress returns the address that receives the response to one request.
func ClientAddress(request uint64) Address { return Address{Kind: KindClient, ID: request} }

// PlannerAt returns the address of the planner with a zero-based index. Planner 0 serves queries.
func PlannerAt(index int) Address { return Address{Kind: KindPlanner, ID: uint64(index) + 1} }

// Address returns the application actor's address.
func (id AppID) Address() Address { return Address{Kind: KindApp, ID: uint64(id)} }

// Address returns the queue actor's address.
func (p QueuePath) Address() Address { return Address{Kind: KindQueue, Name: string(p)} }

// Address returns the trigger actor's address.
func (n TriggerName) Address() Address { return Address{Kind: KindTrigger, Name: string(n)} }

// Address returns the node actor's address.
func (n NodeName) Address() Address { return Address{Kind: KindNode, Name: string(n)} }

// Link returns the address of the node link, the server's end of the node's connection.
func (n NodeName) Link() Address { return Address{Kind: KindLink, Name: string(n)} }

// Keeper returns the address of the node's keeper.
func (n NodeName) Keeper() Address { return Address{Kind: KindKeeper, Name: string(n)} }

// Output returns the address of the node's endpoint for task output.
func (n NodeName) Output() Address { return Address{Kind: KindOutput, Name: string(n)} }

// Parent returns the address that receives this actor's messages when the actor does not exist.
func (a Address) Parent() Address { return Address{Kind: a.Kind} }

// IsParent reports whether a is the address of its kind's parent.
func (a Address) IsParent() bool { return a.ID == 0 && a.Name == "" }

// IsOnNode reports whether the endpoint is hosted by an agent.
func (a Address) IsOnNode() bool {
	return a.Kind == KindNode || a.Kind == KindKeeper || a.Kind == KindOutput
}

// Compare orders addresses, each parent before its children.
func (a Address) Compare(b Address) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Name, b.Name))
}

func (a Address) String() string {
	switch {
	case a.IsParent():
		return a.Kind.String()
	case a.Name != "":
		return a.Kind.String() + "/" + a.Name
	}
	return fmt.Sprintf("%s/%d", a.Kind, a.ID)
}
