package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

const introduction = `# Reference

The request and the reply of every operation, as JSON [over NATS](protocol.md). ` + "`jobcar schema`" + ` prints the same as a JSON Schema,
in which a request is at ` + "`#/properties/OP/properties/request`" + ` and its reply beside it.

A field in **bold** is required in a request, and always there in a reply. A request with an unknown field is refused, and a later release may add
fields to a reply. A call that fails is answered with a [Failure](#failure).

## Operations

| op | does | request | reply |
|---|---|---|---|
`

// markdown returns the page of the docs that has the schema.
func markdown(root *jsonschema.Schema) string {
	var out strings.Builder
	fmt.Fprintf(&out, "<!-- %s -->\n\n%s", notice, introduction)
	for _, name := range root.PropertyOrder {
		op := root.Properties[name]
		fmt.Fprintf(&out, "| `%s` | %s | %s | %s |\n", name, cell(op.Description), docType(op.Properties["request"]), docType(op.Properties["reply"]))
	}
	out.WriteString("\n## Types\n")
	for _, name := range slices.Sorted(maps.Keys(root.Defs)) {
		def := root.Defs[name]
		fmt.Fprintf(&out, "\n### %s\n\n%s\n", name, def.Description)
		if len(def.Properties) > 0 {
			out.WriteString("\n| field | type | is |\n|---|---|---|\n")
		}
		for _, field := range def.PropertyOrder {
			label := "`" + field + "`"
			if slices.Contains(def.Required, field) {
				label = "**" + label + "**"
			}
			fmt.Fprintf(&out, "| %s | %s | %s |\n", label, docType(def.Properties[field]), cell(descriptionWithDefault(def.Properties[field])))
		}
	}
	return out.String()
}

func docType(s *jsonschema.Schema) string {
	var union []string
	for _, value := range s.Enum {
		union = append(union, fmt.Sprintf("`%q`", value))
	}
	for _, alternative := range s.AnyOf {
		union = append(union, docType(alternative))
	}
	switch {
	case len(union) > 0:
		return strings.Join(union, " or ")
	case s.Ref != "":
		name := strings.TrimPrefix(s.Ref, refPrefix)
		return fmt.Sprintf("[%s](#%s)", name, strings.ToLower(name))
	case s.Type == "array":
		return "array of " + docType(s.Items)
	case s.Type == "object":
		return "object of " + docType(s.AdditionalProperties)
	case s.ContentEncoding != "":
		return s.ContentEncoding
	case s.Type == "":
		return "any JSON"
	}
	return s.Type
}

func cell(text string) string { return strings.ReplaceAll(text, "|", `\|`) }
