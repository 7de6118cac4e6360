// Package failures contains only tests. They run real servers and agents, inject faults, and compare the tasks' side
// effects with the responses that clients received. It is internal.
package failures
