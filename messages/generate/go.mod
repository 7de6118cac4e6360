module github.com/heddle-scheduler/heddle/messages/generate

go 1.27.0

require (
	github.com/bufbuild/protocompile v0.14.1
	github.com/gogo/protobuf v1.3.2
	google.golang.org/protobuf v1.36.12
)

require golang.org/x/sync v0.25.0 // indirect
