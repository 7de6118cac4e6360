// Package compat tests Heddle with unmodified Apache Spark, MPI and workflow tools, on clusters of real processes in
// their own network and mount namespaces. Its tests have the build tag compat; run them with `make test-compat`.
package compat
