package structured

import (
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// locate finds the value that an error is about, as a JSON pointer. The
// validator tells only which parts of the schema it went through, each as one
// layer of the error, so the data is walked along the same way.
func (s *Schema) locate(value any, failure error) (path, cause string) {
	const layer = "validating "
	for parent := ""; ; {
		inner := errors.Unwrap(failure)
		if inner == nil || !strings.HasPrefix(failure.Error(), layer) {
			return path, failure.Error()
		}
		part := strings.TrimSuffix(strings.TrimPrefix(failure.Error(), layer), ": "+inner.Error())
		// A part that is not below the last one was reached by $ref, with the same value.
		if step, below := strings.CutPrefix(part, parent+"/"); below {
			if name, child, found := s.descend(value, step, parent, part); found {
				path, value = path+"/"+escape.Replace(name), child
				// Of several failing children, the validator may have met another first.
				if own := errors.Unwrap(errors.Unwrap(s.checker(part)(child))); own != nil {
					inner = own
				}
			}
		}
		if failure, parent = inner, part; !strings.HasPrefix(part, "/") {
			parent = "" // the root, which may go by its $id
		}
	}
}

var (
	escape   = strings.NewReplacer("~", "~0", "/", "~1")
	unescape = strings.NewReplacer("~1", "/", "~0", "~")
)

// descend returns the child of value to which a keyword of the schema applied.
func (s *Schema) descend(value any, step, parent, part string) (name string, child any, found bool) {
	keyword, name, _ := strings.Cut(step, "/")
	object, _ := value.(map[string]any)
	list, _ := value.([]any)
	index, notIndex := strconv.Atoi(name)
	siblings, _ := Select(s.source, Path(strings.Split(unescape.Replace(parent), "/")[1:]))
	var beside jsonschema.Schema
	_ = json.Unmarshal(siblings, &beside) // without it, the search is only wider

	switch keyword {
	case "properties":
		child, found = object[unescape.Replace(name)]
		return unescape.Replace(name), child, found
	case "additionalProperties", "patternProperties":
		check, pattern := s.checker(part), regexp.MustCompile("")
		if own, err := regexp.Compile(unescape.Replace(name)); err == nil {
			pattern = own
		}
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if (name != "" || beside.Properties[key] == nil) && pattern.MatchString(key) && check(object[key]) != nil {
				return key, object[key], true
			}
		}
	case "items", "prefixItems", "additionalItems":
		if notIndex == nil && index < len(list) {
			return name, list[index], true
		}
		check := s.checker(part)
		for i := len(beside.PrefixItems) + len(beside.ItemsArray); i < len(list); i++ {
			if check(list[i]) != nil {
				return strconv.Itoa(i), list[i], true
			}
		}
	}
	return "", nil, false
}

// checker validates against one part of the schema. If that cannot be singled
// out, nothing fails.
func (s *Schema) checker(part string) func(any) error {
	reference := url.URL{Scheme: "https", Host: "schema.invalid", Path: "/root", Fragment: part}
	resolved, err := (&jsonschema.Schema{Schema: s.draft, Ref: reference.String()}).Resolve(&jsonschema.ResolveOptions{
		Loader: func(*url.URL) (*jsonschema.Schema, error) { return s.parse() },
	})
	if err != nil {
		return func(any) error { return nil }
	}
	return resolved.Validate
}
