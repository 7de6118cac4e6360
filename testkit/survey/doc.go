// Package survey contains only benchmarks. They time each feature through each interface, on an input of the usual size
// and on one ten times as large. It is internal.
package survey
