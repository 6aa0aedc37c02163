package main

import (
	"reflect"
	"regexp"
	"strings"
)

var (
	goName = regexp.MustCompile(`Agent Client Protocol|\b[A-Z]\w*`)
	goNil  = regexp.MustCompile(`\bnil\b`)
	// forGoOrShell matches what helps only a reader of the source, or of a command's --help.
	forGoOrShell = regexp.MustCompile(` See [\w.]+\.$|: see [\w.]+$| It is codec\..*| \(repeatable\)|, as NAME=value|; NAME alone takes the caller's value| \(default: \$\w+\)`)
)

// describe turns a comment or a flag's help into a description. The fields of the struct
// that it is about get their names in JSON.
func describe(text string, about reflect.Type) string {
	text = forGoOrShell.ReplaceAllString(text, "")
	text = goNil.ReplaceAllString(text, "null")
	if about.Kind() == reflect.Struct {
		text = goName.ReplaceAllStringFunc(text, func(word string) string {
			field, found := about.FieldByName(word)
			if name := jsonName(field); found && name != "" && word != about.Name() {
				return "`" + name + "`"
			}
			return word
		})
	}
	return sentence(text)
}

// withoutSubject turns "Job is a job" into "a job".
func withoutSubject(comment, name string) string {
	for _, subject := range []string{name + " is ", name + " are ", name + " "} {
		if rest, found := strings.CutPrefix(comment, subject); found && !strings.HasPrefix(rest, "and ") && !strings.HasPrefix(rest, "or ") {
			return rest
		}
	}
	return comment
}

func sentence(text string) string {
	if text == "" {
		return ""
	}
	text = strings.TrimSuffix(text, ".") + "."
	if first, _, _ := strings.Cut(text, " "); strings.Contains(first, "_") { // a parameter's name
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// jsonName returns "" for a field that is embedded, or is not in JSON.
func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	if name == "-" {
		return ""
	}
	return name
}
