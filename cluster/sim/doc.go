// Package sim runs a complete cluster on one goroutine and a virtual clock: the production actors in their production
// Runner, with models of the router, the journal and the keeper. A run is deterministic for a given seed. The package
// is internal, except for the types that testkit exposes.
package sim
