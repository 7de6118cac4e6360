// Command generate compiles the schema in the parent directory, and that of the YARN adapter, to Go. It is a separate
// module, so that the protobuf compiler is not a dependency of the product.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/gogo/protobuf/gogoproto"
	gogo "github.com/gogo/protobuf/proto"
	"github.com/gogo/protobuf/protoc-gen-gogo/descriptor"
	plugin "github.com/gogo/protobuf/protoc-gen-gogo/plugin"
	"github.com/gogo/protobuf/vanity"
	"github.com/gogo/protobuf/vanity/command"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	schemaDir = ".."
	// optionsFile declares tagOption. No Go code is generated for it.
	optionsFile = "options.proto"
	tagOption   = "heddle.tag"
)

func main() {
	if err := generateYARNSchema(); err != nil {
		log.Fatal(err)
	}
	request, tags, err := compile()
	if err != nil {
		log.Fatal(err)
	}
	response := command.Generate(request)
	if response.Error != nil {
		log.Fatal(response.GetError())
	}
	for _, file := range response.File {
		source := removeReflection(addPreallocation(internCustomAmounts(file.GetContent()))) + tags[file.GetName()]
		if err := os.WriteFile(filepath.Join(schemaDir, file.GetName()), []byte(source), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

var growsList = regexp.MustCompile(`(m\.\w+) = append\((m\.\w+), (\w+\{\})\)`)

// addPreallocation rewrites the decoders in source to preallocate each repeated message field, because slice growth
// dominated decoding time.
func addPreallocation(source string) string {
	return growsList.ReplaceAllString(source, "$1 = append(preallocate($2, dAtA[preIndex:]), $3)")
}

// internCustomAmounts adapts the code of Resources to a CustomAmounts that is a handle instead of a string. The
// customtype option would also encode the field when it is empty.
var internCustomAmounts = strings.NewReplacer(
	"m.CustomAmounts = CustomAmounts(", "m.CustomAmounts = internAmounts(",
	"m.CustomAmounts)", "m.CustomAmounts.getPacked())",
).Replace

// reflectionPattern matches the generated declarations that only gogo/protobuf's registry and reflective functions use.
var reflectionPattern = regexp.MustCompile(`(?m)` + strings.Join([]string{
	`^func init\(\) \{.*\}\n\n`,
	`^(?:func init\(\)|var fileDescriptor_.*|func \(.*\) (?:Descriptor|XXX_\w+)\(.*) ?\{\n(?:\t.*\n)*\}\n\n?`,
	`^var xxx_messageInfo_.*\n\n`,
	`^\t_ "github.com/gogo/protobuf/gogoproto"\n`,
}, "|"))

// removeReflection removes the descriptors and their registration from source, because they delay the start of every
// command.
func removeReflection(source string) string { return reflectionPattern.ReplaceAllString(source, "") }

// compile returns the generator's input, and the tag methods for each Go file.
func compile() (*plugin.CodeGeneratorRequest, map[string]string, error) {
	names, err := filepath.Glob(filepath.Join(schemaDir, "*.proto"))
	if err != nil {
		return nil, nil, err
	}
	for i := range names {
		names[i] = filepath.Base(names[i])
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == optionsFile })
	gogoDir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/gogo/protobuf").Output()
	if err != nil {
		return nil, nil, err
	}
	compiler := protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{
			ImportPaths: []string{schemaDir, strings.TrimSpace(string(gogoDir))},
		}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		return nil, nil, err
	}
	request := &plugin.CodeGeneratorRequest{FileToGenerate: names, Parameter: new("paths=source_relative")}
	added, tags := map[string]bool{}, map[string]string{}
	for _, file := range files {
		if err := addFile(request, file, added); err != nil {
			return nil, nil, err
		}
		methods, err := buildTagMethods(file)
		if err != nil {
			return nil, nil, err
		}
		tags[strings.TrimSuffix(file.Path(), ".proto")+".pb.go"] = methods
	}
	return request, tags, nil
}

// addFile appends a file after its imports, as the generator requires.
func addFile(request *plugin.CodeGeneratorRequest, file protoreflect.FileDescriptor, added map[string]bool) error {
	if added[file.Path()] {
		return nil
	}
	added[file.Path()] = true
	for i := range file.Imports().Len() {
		if err := addFile(request, file.Imports().Get(i).FileDescriptor, added); err != nil {
			return err
		}
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(protodesc.ToFileDescriptorProto(file))
	if err != nil {
		return err
	}
	converted := &descriptor.FileDescriptorProto{}
	if err := gogo.Unmarshal(encoded, converted); err != nil {
		return err
	}
	if file.Package() == "heddle" {
		setOptions(converted)
	}
	request.ProtoFile = append(request.ProtoFile, converted)
	return nil
}

func setOptions(file *descriptor.FileDescriptorProto) {
	file.Options = &descriptor.FileOptions{GoPackage: new("github.com/heddle-scheduler/heddle/messages")}
	vanity.TurnOnMarshalerAll(file)
	vanity.TurnOnUnmarshalerAll(file)
	vanity.SetBoolFileOption(gogoproto.E_ProtosizerAll, true)(file)
	vanity.TurnOffGoGettersAll(file)
	vanity.TurnOffGoUnrecognizedAll(file)
	vanity.TurnOffGoUnkeyedAll(file)
	vanity.TurnOffGoSizecacheAll(file)
}

// buildTagMethods returns the MessageTag method of each message in the file, and a list of their constructors.
func buildTagMethods(file protoreflect.FileDescriptor) (string, error) {
	var methods, constructors strings.Builder
	for index := range file.Messages().Len() {
		message := file.Messages().Get(index)
		var tag uint64
		message.Options().ProtoReflect().Range(func(option protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			if option.FullName() == tagOption {
				tag = value.Uint()
			}
			return true
		})
		if tag == 0 {
			return "", fmt.Errorf("message %s in %s has no `option (tag)`", message.Name(), file.Path())
		}
		fmt.Fprintf(&methods, "\nfunc (*%s) MessageTag() Tag { return %#08x }\n", message.Name(), tag)
		fmt.Fprintf(&constructors, "\tfunc() Message { return new(%s) },\n", message.Name())
	}
	listName := strings.TrimSuffix(file.Path(), ".proto") + "Constructors"
	return fmt.Sprintf("%s\nvar %s = []func() Message{\n%s}\n", &methods, listName, &constructors), nil
}
