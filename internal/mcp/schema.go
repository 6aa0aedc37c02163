package mcp

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// inputSchema keeps to the keywords that every model's API accepts.
func (t tool) inputSchema() *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	add := func(name string, property *jsonschema.Schema, required bool) {
		s.Properties[name] = property
		s.PropertyOrder = append(s.PropertyOrder, name)
		if required {
			s.Required = append(s.Required, name)
		}
	}
	several := len(t.actions) > 1
	if several {
		add(opParam, &jsonschema.Schema{Type: "string", Enum: values(t.ops())}, true)
	}
	for _, a := range t.actions {
		for _, p := range a.params {
			property := paramSchema(p)
			if several {
				property.Description = a.name + ": " + property.Description
			}
			if shared := s.Properties[p.Name]; shared != nil {
				shared.Description += "; " + property.Description
			} else {
				add(p.Name, property, p.Required && !several)
			}
		}
	}
	return s
}

func paramSchema(p protocol.Param) *jsonschema.Schema {
	// Drop the words of a help text that are about flags.
	help := strings.NewReplacer(" (repeatable)", "", ", as NAME=value", "").Replace(p.Help)
	s := &jsonschema.Schema{Description: help, Enum: values(p.OneOf)}
	kind := p.Type.Kind()
	if kind == reflect.Pointer {
		kind = p.Type.Elem().Kind()
	}
	text := &jsonschema.Schema{Type: "string"}
	switch {
	case p.Type == reflect.TypeFor[codec.RawJSON]():
		s.Type = "object"
	case kind == reflect.Map:
		s.Type = "object"
		s.AdditionalProperties = text
	case kind == reflect.Slice:
		s.Type = "array"
		s.Items = text
	case kind == reflect.Bool:
		s.Type = "boolean"
	case kind != reflect.String:
		s.Type = "integer"
		s.Default = json.RawMessage(p.Default)
	case p.File:
		s.Type = "string"
		s.Description = help + " (the text itself, not a path)"
	default:
		s.Type = "string"
		if p.Default != "" {
			s.Default = marshal.JSON.Encode(p.Default)
		}
	}
	return s
}

func values(texts []string) (all []any) {
	for _, text := range texts {
		all = append(all, text)
	}
	return all
}

func (t tool) outputSchema() *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{
		noteField:   {Type: "string", Description: "what was left out, and how to get it"},
		noticeField: {Type: "string", Description: "results of background jobs that have ended meanwhile"},
	}}
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[codec.RawJSON](): {Description: "any JSON"},
		reflect.TypeFor[[]byte]():        {Type: "string"},
	}}
	for _, a := range t.actions {
		reply, err := jsonschema.ForType(reflect.TypeOf(a.reply), options)
		if err != nil {
			panic(err) // codec's replies are plain data
		}
		maps.Copy(s.Properties, reply.Properties)
	}
	delete(s.Properties, messageField)
	loosen(s)
	return s
}

// loosen lets a reply leave fields out, and a later sidecar add some.
func loosen(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	s.Required = nil
	if s.Properties != nil {
		s.AdditionalProperties = nil
	}
	loosen(s.Items)
	for _, property := range s.Properties {
		loosen(property)
	}
}
