package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// typeScript returns a module that has the schema's types.
func typeScript(root *jsonschema.Schema) string {
	var out strings.Builder
	fmt.Fprintf(&out, "// %s\n\n%sexport interface Operations {\n", notice, docComment(root, ""))
	for _, name := range root.PropertyOrder {
		op := root.Properties[name]
		fmt.Fprintf(&out, "%s  %s: { request: %s; reply: %s };\n", docComment(op, "  "), name, tsType(op.Properties["request"]), tsType(op.Properties["reply"]))
	}
	out.WriteString("}\n")
	for _, name := range slices.Sorted(maps.Keys(root.Defs)) {
		def := root.Defs[name]
		out.WriteString("\n" + docComment(def, ""))
		if len(def.Properties) == 0 {
			fmt.Fprintf(&out, "export type %s = %s;\n", name, tsType(def))
			continue
		}
		fmt.Fprintf(&out, "export interface %s {\n", name)
		for _, field := range def.PropertyOrder {
			optional := "?"
			if slices.Contains(def.Required, field) {
				optional = ""
			}
			fmt.Fprintf(&out, "%s  %s%s: %s;\n", docComment(def.Properties[field], "  "), field, optional, tsType(def.Properties[field]))
		}
		out.WriteString("}\n")
	}
	return out.String()
}

func tsType(s *jsonschema.Schema) string {
	var union []string
	for _, value := range s.Enum {
		union = append(union, fmt.Sprintf("%q", value))
	}
	for _, alternative := range s.AnyOf {
		union = append(union, tsType(alternative))
	}
	switch {
	case len(union) > 0:
		return strings.Join(union, " | ")
	case s.Ref != "":
		return strings.TrimPrefix(s.Ref, refPrefix)
	case s.Type == "array":
		return tsType(s.Items) + "[]"
	case s.Type == "object" && s.AdditionalProperties != nil && s.AdditionalProperties.Not == nil:
		return "Record<string, " + tsType(s.AdditionalProperties) + ">"
	case s.Type == "object":
		return "Record<string, never>"
	case s.Type == "integer":
		return "number"
	case s.Type == "":
		return "unknown"
	}
	return s.Type
}

func docComment(s *jsonschema.Schema, indent string) string {
	text := descriptionWithDefault(s)
	if s.ContentEncoding != "" {
		text = strings.TrimSpace(text + " In base64.")
	}
	text = strings.ReplaceAll(text, "*/", `*\/`)
	switch {
	case text == "":
		return ""
	case !strings.Contains(text, "\n"):
		return indent + "/** " + text + " */\n"
	}
	comment := indent + "/**\n"
	for line := range strings.SplitSeq(text, "\n") {
		comment += strings.TrimRight(indent+" * "+line, " ") + "\n"
	}
	return comment + indent + " */\n"
}

func descriptionWithDefault(s *jsonschema.Schema) string {
	if s.Default == nil {
		return s.Description
	}
	return fmt.Sprintf("%s Default: `%s`.", s.Description, s.Default)
}
