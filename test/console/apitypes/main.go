// Command apitypes prints the native API's JSON form as TypeScript declarations, so that tsc
// checks the console against the .proto files.
package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	_ "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func main() {
	var calls strings.Builder
	fmt.Println("declare namespace api {")
	protoregistry.GlobalFiles.RangeFilesByPackage("plaitmq.v1", func(file protoreflect.FileDescriptor) bool {
		printMessages(file.Messages())
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				fmt.Fprintf(&calls, "    \"%s/%s\": [Sparse<%s>, %s];\n", service.Name(), method.Name(), nameOf(method.Input()), nameOf(method.Output()))
			}
		}
		return true
	})
	fmt.Printf("  interface Calls {\n%s  }\n", &calls)
	fmt.Println("  type Sparse<T> = T extends (infer Item)[] ? Sparse<Item>[] : T extends object ? { [K in keyof T]?: Sparse<T[K]> } : T;\n}")
}

func printMessages(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		message := messages.Get(i)
		if message.IsMapEntry() {
			continue
		}
		fmt.Printf("  interface %s {\n", nameOf(message))
		for j := range message.Fields().Len() {
			field, mark := message.Fields().Get(j), ""
			if field.HasPresence() { // the broker writes every other field, even if it is zero
				mark = "?"
			}
			fmt.Printf("    %s%s: %s;\n", field.JSONName(), mark, typeOf(field))
		}
		fmt.Println("  }")
		printMessages(message.Messages())
	}
}

func nameOf(message protoreflect.MessageDescriptor) string {
	if message.ParentFile().Package() == "google.protobuf" {
		return "string" // a time or a duration
	}
	return strings.ReplaceAll(strings.TrimPrefix(string(message.FullName()), "plaitmq.v1."), ".", "_")
}

func typeOf(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return "Record<string, " + itemType(field.MapValue()) + ">"
	case field.IsList():
		return "(" + itemType(field) + ")[]"
	}
	return itemType(field)
}

func itemType(field protoreflect.FieldDescriptor) string {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return nameOf(field.Message())
	case protoreflect.EnumKind:
		var names []string
		for i := range field.Enum().Values().Len() {
			names = append(names, fmt.Sprintf("%q", field.Enum().Values().Get(i).Name()))
		}
		return strings.Join(names, " | ")
	case protoreflect.BoolKind:
		return "boolean"
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Uint32Kind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind,
		protoreflect.FloatKind, protoreflect.DoubleKind:
		return "number"
	}
	return "string" // text, base64 or a number of 64 bits
}
