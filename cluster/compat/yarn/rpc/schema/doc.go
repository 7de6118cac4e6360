// Package schema has the subset of Hadoop's protobuf messages that Heddle serves. Field numbers and types are those of
// Hadoop 3.4; names are Heddle's. Run `make generate` after a change to a .proto file.
package schema
