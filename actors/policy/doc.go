// Package policy is the scheduling engine: it decides which container runs on which node, and which is preempted. It
// sends no message and reads no clock, so the planner, the API server and the tests can all drive it. It is internal
// to Heddle.
//
// A caller supplies the time ([Engine.AdvanceClock]), the nodes ([Engine.SetNode]) and the applications' reports
// ([Engine.ApplyReport]), and calls [Engine.Plan], which returns proposals. A proposal is applied to the engine's view
// at once, and stays pending until the application's next report accepts or rejects it.
//
// # Data model
//
// A queue and an app exist once per cluster. Usage is accounted per partition, in a tree that mirrors the queues:
//
//	partition
//	├── node                    its containers and reservations
//	└── queueState              one queue in the partition; nested like the queues
//	    └── userState           one user in a leaf queue
//	        └── appState        one app in the partition
//	            └── ask         a request for Count containers of one Size
//
// Each level above the asks indexes its children in a treap, sorted in scheduling order and annotated with the
// smallest pending ask; nodes are indexed likewise by their free capacity. Finding the first ask that fits a node, or
// the best node for an ask, therefore skips the subtrees that cannot match.
//
// Under fairshare, an application's Rank orders it only among its user's applications. Users are indexed by the score
// of their first one, so a change of a user's standing moves one entry, however many jobs the user has. A search
// that visits many users consults a second, lazily built index of all the leaf's applications (leafIndex).
//
// An ask that does not fit can reserve in three ways: a whole node (a node reservation), an amount on a node (a partial
// reservation, for a gang or for a preemptor), or headroom under a queue's max or user_max (a queue reservation).
// An advance reservation is different: an admin reserves nodes for an interval.
//
// # Layers
//
// A file's name gives its layer. Each layer refers only to those before it, which layers_test.go checks.
//
//	treap/           the index
//	state_*.go       the data model, its limits and shares, and the mutators
//	ordering*.go     strategies that order queues and applications: fairshare, drf, fair, fifo, capacity
//	placement_*.go   strategies that order nodes: spread, pack
//	preemption*.go   victim selection, and the strategies that direct it: starvation, ideal
//	strategies.go    the tables that map configuration values to strategies
//	phase_*.go       evict, admit, reassign slots, review, allocate, reserve, lend, preempt
//	engine.go        New, Configure, and Plan, which lists the phases in order
//	query_*.go       explanations, forecasts, dry runs and views; they propose nothing to the cluster
//
// A mutator in the state layer records the index entries that it invalidates, and no other layer marks anything dirty.
// refreshIndexes applies the recorded updates in one batch; a phase or a query calls it before it reads an index.
//
// # Adding a strategy
//
// To add a queue order, copy ordering_fifo.go to ordering_NAME.go, implement the ordering interface
// (state_strategy.go), and add one line to the orderings table in strategies.go. The configuration accepts the names
// in that table. A placement (placement_pack.go) and a preemption strategy (preemption.go) are added in the same way.
package policy
