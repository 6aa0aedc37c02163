package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/settings"
)

// normalize lets a flag be written with dashes as well as underscores.
func normalize(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.ReplaceAll(name, "-", "_"))
}

// variable returns the environment variable that stands in for a flag.
func variable(flag string) string { return "JOBCAR_" + strings.ToUpper(flag) }

// addParams gives cmd a flag for each documented parameter.
func addParams(cmd *cobra.Command, params any) {
	for _, p := range protocol.ParamsOf(params) {
		if p.Help == "" {
			continue
		}
		help := p.Help
		if p.Required && !hasDerivedDefault(p) {
			help += " (required)"
		}
		if len(p.OneOf) > 0 {
			help += ": " + strings.Join(p.OneOf, ", ")
		}
		var value pflag.Value = paramValue{p.In(params)}
		if p.File {
			value = fileValue{p.In(params)}
			help += " (- is stdin)"
		}
		if p.Secret {
			value = secretValue{paramValue{p.In(params)}}
		}
		addFlag(cmd.Flags(), p, value, help)
		if len(p.OneOf) > 0 {
			_ = cmd.RegisterFlagCompletionFunc(p.Name, cobra.FixedCompletions(p.OneOf, cobra.ShellCompDirectiveNoFileComp))
		}
	}
	addDurationFlags(cmd, params)
}

// shorthands are the flags that can also be given by one letter.
var shorthands = map[string]string{"follow": "f"}

func addFlag(flags *pflag.FlagSet, p protocol.Param, value pflag.Value, help string) {
	flag := flags.VarPF(value, p.Name, shorthands[p.Name], help)
	flag.DefValue = p.Default
	if p.Type.Kind() == reflect.Bool {
		flag.NoOptDefVal = "true"
	}
}

// paramValue sets a parameter's field from a flag.
type paramValue struct{ field reflect.Value }

func (v paramValue) String() string { return "" }
func (v paramValue) Type() string   { return typeName(v.field.Type()) }

func (v paramValue) Set(text string) error {
	field := v.field
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch target := field.Addr().Interface().(type) {
	case *string:
		*target = text
	case *codec.Until:
		*target = codec.Until(text)
	case *codec.IDList:
		*target = append(*target, text)
	case *codec.RawJSON:
		*target = codec.RawJSON(text)
		if text == "" {
			return errors.New("it must be JSON")
		}
	case *[]string:
		*target = append(*target, text)
	case *map[string]string:
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("it must be NAME=value")
		}
		if *target == nil {
			*target = map[string]string{}
		}
		(*target)[name] = value
	case *bool:
		value, err := strconv.ParseBool(strings.ToLower(text))
		*target = value
		if err != nil {
			return errors.New("it must be true or false")
		}
	default:
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < 0 {
			return errors.New("it must be a whole number, and not negative")
		}
		field.Set(reflect.ValueOf(n).Convert(field.Type()))
	}
	return nil
}

// fileValue sets a parameter's field to the content of a file.
type fileValue struct{ field reflect.Value }

func (fileValue) String() string { return "" }
func (fileValue) Type() string   { return "file" }

func (v fileValue) Set(path string) (err error) {
	const maxBytes = 128 << 20 // far above any default limit; the sidecar enforces the real one
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	var content strings.Builder
	n, err := io.Copy(&content, io.LimitReader(file, maxBytes+1))
	v.field.SetString(content.String())
	switch {
	case n > maxBytes:
		return codec.ResourceExhausted.Errorf("it has over %s, which is more than any limit (max_stdin)", settings.Bytes(maxBytes))
	case n == 0 && err == nil && v.field.Type() != reflect.TypeFor[string](): // JSON, or lines of it
		return errors.New("it is empty")
	}
	return err
}

func typeName(t reflect.Type) string {
	switch {
	case t == reflect.TypeFor[time.Duration]():
		return "duration"
	case t == reflect.TypeFor[settings.Bytes]():
		return "size"
	case t.Kind() == reflect.Bool:
		return "bool"
	case t.Kind() == reflect.String, t.Kind() == reflect.Slice, t.Kind() == reflect.Map:
		return "string"
	}
	return "int"
}

// settingValue keeps a setting as it was typed.
type settingValue struct {
	t     reflect.Type
	texts []string
}

func (v *settingValue) String() string { return "" }
func (v *settingValue) Type() string   { return typeName(v.t) }

func (v *settingValue) Set(text string) error {
	if v.t.Kind() != reflect.Slice {
		v.texts = nil
	}
	v.texts = append(v.texts, text)
	return nil
}

// addSettings adds flags for the settings of the bus, or for all the others.
func addSettings(flags *pflag.FlagSet, ofBus bool) {
	for _, p := range settings.All() {
		if settings.IsBusSetting(p.Name) == ofBus {
			addFlag(flags, p, &settingValue{t: p.Type}, p.Help)
		}
	}
}

// givenSettings returns the settings named by a flag, or else by a variable.
func givenSettings(flags *pflag.FlagSet) (settings.Given, error) {
	given := settings.Given{}
	for _, p := range settings.All() {
		if text := os.Getenv(variable(p.Name)); text != "" {
			given[p.Name] = []string{text}
		}
		if flag := flags.Lookup(p.Name); flag != nil && flag.Changed {
			if value, ok := flag.Value.(*settingValue); ok {
				given[p.Name] = value.texts
			}
		}
	}
	// Make paths absolute, since the sidecar runs in another directory.
	for _, name := range []string{"creds", "tls_ca", "tls_cert", "tls_key", "seal_key", "workspace", "shell"} {
		if path := given[name]; len(path) == 1 && path[0] != "" && (name != "shell" || strings.Contains(path[0], "/")) {
			var err error
			if path[0], err = filepath.Abs(path[0]); err != nil {
				return nil, err
			}
		}
	}
	return given, nil
}

// joinBooleans turns "--flag true" into "--flag=true", which pflag would read as
// a bare flag and an argument.
func joinBooleans(root *cobra.Command, args []string) (joined []string) {
	cmd := root
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg == "--" {
			return append(joined, args[i:]...)
		}
		if at := slices.IndexFunc(cmd.Commands(), func(sub *cobra.Command) bool { return sub.Name() == arg }); at >= 0 {
			cmd = cmd.Commands()[at]
		}
		name, isFlag := strings.CutPrefix(arg, "--")
		if flag := cmd.Flag(name); isFlag && flag != nil && i+1 < len(args) {
			next := args[i+1]
			if flag.NoOptDefVal == "" || strings.EqualFold(next, "true") || strings.EqualFold(next, "false") {
				arg += "=" + next
				i++
			}
		}
		joined = append(joined, arg)
	}
	return joined
}
