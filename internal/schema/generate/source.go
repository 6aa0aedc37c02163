package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
)

// source is what reflection cannot tell of the types. Its keys are like codec.Job and codec.Job.ID.
type source struct {
	comments   map[string]string
	constants  map[string][]constant // of each string type
	operations []string              // the names of those in package codec
}

type constant struct{ value, comment string }

func keyOf(t reflect.Type) string {
	if t.PkgPath() == reflect.TypeFor[source]().PkgPath() { // which a test builds under another name
		return "main." + t.Name()
	}
	return path.Base(t.PkgPath()) + "." + t.Name()
}

func readSource(root string) (*source, error) {
	s := &source{comments: map[string]string{}, constants: map[string][]constant{}}
	for _, dir := range []string{"codec", "internal/protocol", "internal/schema/generate"} {
		names, err := filepath.Glob(filepath.Join(root, dir, "*.go"))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
			if err != nil {
				return nil, err
			}
			s.addFile(file)
		}
	}
	return s, nil
}

func (s *source) addFile(file *ast.File) {
	prefix := file.Name.Name + "."
	for _, decl := range file.Decls {
		decl, isGeneral := decl.(*ast.GenDecl)
		if !isGeneral {
			continue
		}
		for _, spec := range decl.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				s.addType(prefix+spec.Name.Name, decl.Doc, spec.Type)
			case *ast.ValueSpec:
				s.addValue(prefix, spec)
			}
		}
	}
}

func (s *source) addType(key string, doc *ast.CommentGroup, definition ast.Expr) {
	s.comments[key] = textOf(doc)
	if structure, isStruct := definition.(*ast.StructType); isStruct {
		for _, field := range structure.Fields.List {
			for _, name := range field.Names {
				s.comments[key+"."+name.Name] = textOf(field.Doc, field.Comment)
			}
		}
	}
}

// addValue notes a typed string constant, or an operation.
func (s *source) addValue(prefix string, spec *ast.ValueSpec) {
	if len(spec.Values) != 1 {
		return
	}
	if typeName, isNamed := spec.Type.(*ast.Ident); isNamed {
		if value, isString := stringOf(spec.Values[0]); isString {
			comment := strings.TrimPrefix(textOf(spec.Doc, spec.Comment), spec.Names[0].Name+" ")
			s.constants[prefix+typeName.Name] = append(s.constants[prefix+typeName.Name], constant{value, comment})
		}
	}
	literal, isLiteral := spec.Values[0].(*ast.CompositeLit)
	if isLiteral && prefix == "codec." && strings.HasPrefix(spec.Names[0].Name, "Op") {
		first := literal.Elts[0]
		if pair, hasKey := first.(*ast.KeyValueExpr); hasKey {
			first = pair.Value
		}
		name, _ := stringOf(first)
		s.operations = append(s.operations, name)
	}
}

func stringOf(expr ast.Expr) (string, bool) {
	literal, isLiteral := expr.(*ast.BasicLit)
	if !isLiteral {
		return "", false
	}
	text, err := strconv.Unquote(literal.Value)
	return text, err == nil
}

// textOf returns comments as one line.
func textOf(comments ...*ast.CommentGroup) string {
	var words []string
	for _, comment := range comments {
		words = append(words, strings.Fields(comment.Text())...)
	}
	return strings.Join(words, " ")
}
