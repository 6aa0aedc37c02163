package mcp

import (
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// advert is a parameter as a model is told of it. Every request to the model repeats
// it, so its help is short, or empty where the name says enough.
type advert struct {
	name, help string
}

func (t tool) describe(prefix string, around surroundings) *sdk.Tool {
	return &sdk.Tool{Name: prefix + t.name, Description: t.description, Annotations: &t.hints, InputSchema: t.inputSchema(around)}
}

// inputSchema keeps to the keywords that every model's API accepts.
func (t tool) inputSchema(around surroundings) *jsonschema.Schema {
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
	for _, a := range t.advertised {
		if !around.needs(a.name) {
			continue
		}
		p := t.param(a.name)
		if a.name == "agent" {
			p.OneOf = around.agentChoices()
		}
		hasAlternative := several || (t.forGroup != nil && a != description)
		add(a.name, paramSchema(p, a.help), p.Required && !hasAlternative)
	}
	return s
}

// param returns the declaration of an advertised parameter.
func (t tool) param(name string) protocol.Param {
	actions := t.actions
	if t.forGroup != nil {
		actions = append(slices.Clone(actions), *t.forGroup)
	}
	for _, a := range actions {
		for _, p := range a.params {
			if p.Name == name {
				return p
			}
		}
	}
	panic(t.name + " advertises " + name + ", which it does not take")
}

func paramSchema(p protocol.Param, help string) *jsonschema.Schema {
	s := &jsonschema.Schema{Description: help, Enum: values(p.OneOf)}
	kind := p.Type.Kind()
	if kind == reflect.Pointer {
		kind = p.Type.Elem().Kind()
	}
	switch {
	case p.Name == jobsParam:
		s.Type = "array"
		s.Items = &jsonschema.Schema{Type: "object"}
	case kind == reflect.Slice || p.Secret:
		s.Type = "array"
		s.Items = &jsonschema.Schema{Type: "string"}
	case p.Type == reflect.TypeFor[codec.RawJSON]() || kind == reflect.Map:
		s.Type = "object"
	case kind == reflect.Bool:
		s.Type = "boolean"
	case kind != reflect.String:
		s.Type = "integer"
	default:
		s.Type = "string"
	}
	return s
}

func values(texts []string) (all []any) {
	for _, text := range texts {
		all = append(all, text)
	}
	return all
}
