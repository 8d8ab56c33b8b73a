//go:build !small

package codec

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/walk"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"sluice/internal/config"
)

var protobufFormat = (&language{
	kind: sr.TypeProtobuf, contentType: "application/x-protobuf", load: loadProtobuf, compile: compileProtobuf,
}).format("protobuf", "message", "imports")

// A protoSchema is one message of a file. A framed payload says itself which of the file's it is.
type protoSchema struct {
	message protoreflect.MessageDescriptor
	types   *dynamicpb.Types // for an Any
}

func (s *protoSchema) record() string { return string(s.message.FullName()) }

// protoSources gives a file as a registry has it: as source, or as a descriptor in base64.
type protoSources func(name string) (string, error)

func (sources protoSources) FindFileByPath(name string) (protocompile.SearchResult, error) {
	text, err := sources(name)
	if err != nil {
		return protocompile.SearchResult{}, err
	}
	file := new(descriptorpb.FileDescriptorProto)
	data, err := base64.StdEncoding.DecodeString(text)
	if err == nil && proto.Unmarshal(data, file) == nil {
		file.Name = &name
		_ = walk.DescriptorProtos(file, addJSONName) // which returns no error
		return protocompile.SearchResult{Proto: file}, nil
	}
	return protocompile.SearchResult{Source: strings.NewReader(text)}, nil
}

// addJSONName completes a field as protoc does. The descriptors in generated code, which Confluent's
// serializers register, leave that name out, and the compiler would take all their fields for namesakes.
func addJSONName(_ protoreflect.FullName, element proto.Message) error {
	field, ok := element.(*descriptorpb.FieldDescriptorProto)
	if !ok || field.JsonName != nil {
		return nil
	}
	words := strings.Split(field.GetName(), "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	field.JsonName = new(strings.Join(words, ""))
	return nil
}

// compile finds a message in the named files or their imports, or else takes the last file's first.
func (sources protoSources) compile(message string, names ...string) (*protoSchema, error) {
	// One goroutine reads the files, since the route notes each.
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(sources), MaxParallelism: 1}
	compiled, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		return nil, err
	}
	files := new(protoregistry.Files)
	var known []string
	var register func(protoreflect.FileDescriptor)
	register = func(file protoreflect.FileDescriptor) {
		if files.RegisterFile(file) != nil { // another has imported it too
			return
		}
		for i := range file.Messages().Len() {
			known = append(known, string(file.Messages().Get(i).FullName()))
		}
		for i := range file.Imports().Len() {
			register(file.Imports().Get(i).FileDescriptor)
		}
	}
	for _, file := range slices.Backward(compiled) {
		register(file)
	}
	if len(known) == 0 {
		return nil, errors.New("the schema has no message")
	}
	if message == "" {
		message = known[0]
	}
	found, _ := files.FindDescriptorByName(protoreflect.FullName(strings.TrimPrefix(message, ".")))
	descriptor, ok := found.(protoreflect.MessageDescriptor)
	if !ok {
		return nil, fmt.Errorf("no message is named %q; the schema has %.200s", message, strings.Join(known, ", "))
	}
	return &protoSchema{descriptor, dynamicpb.NewTypes(files)}, nil
}

func loadProtobuf(s *Schemas, setup Setup) (schema, *schemaText, error) {
	data, err := setup.ReadFile(string(s.Schema))
	if err != nil {
		return nil, nil, err
	}
	texts := map[string]string{}
	var names []string
	if strings.EqualFold(filepath.Ext(string(s.Schema)), ".proto") {
		names = []string{protoName(s)}
		texts[names[0]] = strings.TrimPrefix(string(data), byteOrderMark)
	} else {
		var set descriptorpb.FileDescriptorSet
		if proto.Unmarshal(data, &set) != nil || len(set.GetFile()) == 0 {
			return nil, nil, errors.New("the file is not a descriptor set, and its name does not end in .proto")
		}
		for _, file := range set.GetFile() {
			encoded, _ := proto.Marshal(file) // it has just been read
			names, texts[file.GetName()] = append(names, file.GetName()), base64.StdEncoding.EncodeToString(encoded)
		}
	}
	compiled, err := protoSources(func(name string) (string, error) {
		if text, ok := texts[name]; ok {
			return text, nil
		}
		if !filepath.IsLocal(name) {
			return "", fmt.Errorf("%s lies outside the schema's folder; add its folder to imports, and import it from there", name)
		}
		for _, folder := range slices.Concat(s.Imports, []config.Path{config.Path(filepath.Dir(string(s.Schema)))}) {
			data, err := setup.ReadFile(filepath.Join(string(folder), name))
			if !errors.Is(err, fs.ErrNotExist) {
				texts[name] = strings.TrimPrefix(string(data), byteOrderMark)
				return texts[name], err
			}
		}
		return "", fmt.Errorf("%s is not beside the schema; add its folder to imports", name)
	}).compile(s.Message, names...)
	if err != nil {
		return nil, nil, err
	}
	whole := protoText(compiled.message.ParentFile(), texts)
	whole.Name = ""
	return compiled, whole, nil
}

// protoName is what other files would import the schema as.
func protoName(s *Schemas) string {
	for _, folder := range s.Imports {
		name, err := filepath.Rel(string(folder), string(s.Schema))
		if err == nil && filepath.IsLocal(name) {
			return name
		}
	}
	return filepath.Base(string(s.Schema))
}

// protoText leaves out Google's own files, which every registry has.
func protoText(file protoreflect.FileDescriptor, texts map[string]string) *schemaText {
	whole := &schemaText{Name: file.Path(), Type: sr.TypeProtobuf, Text: texts[file.Path()]}
	for i := range file.Imports().Len() {
		if imported := file.Imports().Get(i); !strings.HasPrefix(imported.Path(), "google/protobuf/") {
			whole.References = append(whole.References, protoText(imported, texts))
		}
	}
	return whole
}

func compileProtobuf(s *Schemas, text *schemaText) (schema, error) {
	const root = "(registry).proto"
	all := text.flatten(nil)
	return protoSources(func(name string) (string, error) {
		i := slices.IndexFunc(all, func(one *schemaText) bool { return one.Name == name || name == root && one == text })
		if i < 0 {
			return "", fmt.Errorf("%s is not among the schema's references", name)
		}
		return all[i].Text, nil
	}).compile(s.Message, root)
}
