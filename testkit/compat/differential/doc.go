// Package differential compares Heddle's Slurm commands with Slurm. The cases in testdata/cases have expected values
// that were recorded from Slurm. The tests that start Slurm have the build tag compat; `make test-slurm` runs them.
package differential
