package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

const (
	yarnSchemaDir     = "../../cluster/compat/yarn/rpc/schema"
	yarnSchemaPackage = "github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

// generateYARNSchema compiles the schema of Hadoop's RPC protocols with protobuf-go.
func generateYARNSchema() error {
	request, err := compileYARNSchema()
	if err != nil {
		return err
	}
	generator, err := protogen.Options{}.New(request)
	if err != nil {
		return err
	}
	for _, file := range generator.Files {
		gengo.GenerateFile(generator, file)
	}
	response := generator.Response()
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	for _, file := range response.File {
		path := filepath.Join(yarnSchemaDir, file.GetName())
		if err := os.WriteFile(path, []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func compileYARNSchema() (*pluginpb.CodeGeneratorRequest, error) {
	names, err := filepath.Glob(filepath.Join(yarnSchemaDir, "*.proto"))
	if err != nil {
		return nil, err
	}
	parameter := "paths=source_relative"
	for i := range names {
		names[i] = filepath.Base(names[i])
		parameter += ",M" + names[i] + "=" + yarnSchemaPackage
	}
	compiler := protocompile.Compiler{
		Resolver:       &protocompile.SourceResolver{ImportPaths: []string{yarnSchemaDir}},
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		return nil, err
	}
	request := &pluginpb.CodeGeneratorRequest{FileToGenerate: names, Parameter: &parameter}
	added := map[string]bool{}
	var addWithImports func(file protoreflect.FileDescriptor)
	addWithImports = func(file protoreflect.FileDescriptor) {
		if added[file.Path()] {
			return
		}
		added[file.Path()] = true
		for i := range file.Imports().Len() {
			addWithImports(file.Imports().Get(i).FileDescriptor)
		}
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	for _, file := range files {
		addWithImports(file)
	}
	return request, nil
}
