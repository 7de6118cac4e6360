// Package testkit tests Heddle, its configurations and programs that use it.
//
// New creates a Cluster: the real actors on one goroutine and a virtual clock, with a simulated network, journal and
// tasks. A Cluster simulates an hour in milliseconds, is deterministic for its seed, and checks Heddle's invariants
// after every step. Node and Job build nodes and jobs; Watch and Intercept capture messages; RunScenarios runs commands
// from files; and Simulate generates a whole run, with faults, from one seed.
//
// StartSite, on Linux, creates a Site: servers and agents as real processes, which a test can kill, suspend and
// partition from each other.
package testkit
