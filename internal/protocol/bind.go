package protocol

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// maxHolderBytes bounds the name that a holder gives itself.
const maxHolderBytes = 64

// Param describes one field of a parameter struct, from these tags:
//
//	json      its name
//	help      what it means; one without help is for jobcar's own clients
//	required  it may not be empty
//	unless    parameters, separated by spaces, of which any makes a required one optional
//	default   its value when left out
//	oneof     the values allowed, separated by spaces
//	rest      a list that takes a command's remaining arguments
//	file      a command takes the name of a file with this content
//	secret    a command takes NAME alone for its own variable of that name
//
// An embedded struct with the tag optional has no required parameters.
type Param struct {
	Name, Help, Default  string
	Required, Rest, File bool
	Secret               bool
	OneOf, Unless        []string
	Type                 reflect.Type
	index                []int
}

// In returns the parameter's field in params, a pointer to its struct.
func (p Param) In(params any) reflect.Value {
	return reflect.ValueOf(params).Elem().FieldByIndex(p.index)
}

// Waived reports whether params has one of the parameters that make this one optional.
func (p Param) Waived(params any) bool {
	return len(p.Unless) > 0 && slices.ContainsFunc(ParamsOf(params), func(other Param) bool {
		return slices.Contains(p.Unless, other.Name) && !other.In(params).IsZero()
	})
}

var paramsByType sync.Map

// ParamsOf lists the parameters of params, a pointer to a struct.
func ParamsOf(params any) []Param {
	t := reflect.TypeOf(params).Elem()
	if known, ok := paramsByType.Load(t); ok {
		return known.([]Param)
	}
	var list []Param
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			list = append(list, Param{
				Name: name, Help: f.Tag.Get("help"), Default: f.Tag.Get("default"),
				Required: f.Tag.Get("required") != "" && !isInOptional(t, f), OneOf: strings.Fields(f.Tag.Get("oneof")), Unless: strings.Fields(f.Tag.Get("unless")),
				Rest: f.Tag.Get("rest") != "", File: f.Tag.Get("file") != "", Secret: f.Tag.Get("secret") != "", Type: f.Type, index: f.Index,
			})
		}
	}
	paramsByType.Store(t, list)
	return list
}

// isInOptional reports whether a field of t is part of an embedded struct with the tag optional.
func isInOptional(t reflect.Type, f reflect.StructField) bool {
	for depth := 1; depth < len(f.Index); depth++ {
		if t.FieldByIndex(f.Index[:depth]).Tag.Get("optional") != "" {
			return true
		}
	}
	return false
}

// Bind decodes a request body of either format into params, and then does what
// Complete does. Unlike Unpack it is strict, and each error names the parameter.
func Bind(body []byte, maxDepth int, params any) error {
	format := marshal.Detect(body)
	if format == marshal.MessagePack && marshal.UnpackStrict(body, maxDepth, params) == nil {
		return Complete(params)
	}
	// Field by field is slower, but can say which one is at fault.
	fields, err := format.Fields(body, maxDepth)
	if err != nil {
		return codec.InvalidArgument.Errorf("cannot read the request body: %v", err)
	}
	if err := DecodeFields(fields, params); err != nil {
		return err
	}
	return Complete(params)
}

// DecodeFields is the decoding of Bind, for a body that has been split into its fields.
func DecodeFields(fields map[string]marshal.Field, params any) error {
	fields = maps.Clone(fields)
	known := ParamsOf(params)
	for _, p := range known {
		field, given := fields[p.Name]
		delete(fields, p.Name)
		if given && field.Decode(p.In(params).Addr().Interface()) != nil {
			return codec.InvalidArgument.Errorf("%s must be %s", p.Name, describe(p.Type))
		}
	}
	if len(fields) > 0 {
		var names []string
		for _, p := range known {
			if p.Help != "" {
				names = append(names, p.Name)
			}
		}
		return codec.InvalidArgument.Errorf("unknown parameter %.64q; this operation takes [%s]",
			slices.Min(slices.Collect(maps.Keys(fields))), strings.Join(names, ", "))
	}
	return nil
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return describe(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		switch t.Elem().Kind() {
		case reflect.Uint8:
			return "bytes, in base64 for JSON"
		case reflect.Struct:
			return "an array of objects, as `jobcar schema` describes them, with any bytes in base64 for JSON"
		default:
			return "an array of strings"
		}
	case reflect.Map:
		return "an object of strings"
	case reflect.Struct:
		return "an object"
	default:
		return "a whole number"
	}
}

// Complete fills in the defaults of params and checks it against its tags, and
// against its own Check method if it has one.
func Complete(params any) error {
	// A parameter that others can waive may not be the one that is missing. A prompt with no
	// command lacks an agent, so Check speaks first.
	var missing error
	for _, p := range ParamsOf(params) {
		field := p.In(params)
		if field.IsZero() && p.Default != "" {
			setDefault(field, p.Default)
		}
		switch value := reflect.Indirect(field); {
		case p.Required && !p.Waived(params) && (field.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0 || value.Kind() == reflect.String && strings.TrimSpace(value.String()) == ""):
			missing = cmp.Or[error](missing, codec.InvalidArgument.Errorf("%s is required", p.Name))
			if len(p.Unless) == 0 {
				return missing
			}
		case value.CanInt() && value.Int() < 0:
			return codec.InvalidArgument.Errorf("%s must not be negative", p.Name)
		case len(p.OneOf) > 0 && !field.IsZero() && !slices.Contains(p.OneOf, value.String()):
			return codec.InvalidArgument.Errorf("%s must be one of %s, not %.64q", p.Name, strings.Join(p.OneOf, ", "), value.String())
		}
	}
	if holding, ok := params.(interface{ Held() *codec.Holding }); ok && len(holding.Held().Holder) > maxHolderBytes {
		return codec.InvalidArgument.Errorf("holder may have at most %d bytes", maxHolderBytes)
	}
	if checked, ok := params.(interface{ Check() error }); ok {
		return cmp.Or(checked.Check(), missing)
	}
	return missing
}

func setDefault(field reflect.Value, text string) {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	if field.CanInt() {
		n, _ := strconv.ParseInt(text, 10, 64)
		field.SetInt(n)
	} else {
		field.SetString(text)
	}
}
