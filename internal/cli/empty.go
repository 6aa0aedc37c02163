package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jobcar/jobcar/codec"
)

// An empty value is what an unset shell variable gives. For these flags it would quietly mean the
// default: a job that runs somewhere else, with other rights, or in somebody else's session.
var (
	sessionFlags = []string{"session", "home", "join", "max_permit"}
	// `up` and `serve` take an empty one of these, which undoes a setting that is remembered.
	busFlags = []string{"server", "context", "js_domain", "js_api_prefix", "seal_key"}
	// These are the flags of `run` and of each `start`.
	jobFlags = []string{
		"on", "pool", "working_dir", "command", "agent", "resume", "permit",
		"after", "type", "schema_mode", "priority", "retry_on", "restart", "until",
	}
)

// needsValue reports whether cmd refuses an empty value for the named flag.
func needsValue(cmd *cobra.Command, flag string) bool {
	switch {
	case slices.Contains(busFlags, flag):
		return cmd.Name() != "up" && cmd.Name() != "serve"
	case slices.Contains(jobFlags, flag):
		return cmd.Name() == "start" || cmd.Name() == "run"
	}
	return slices.Contains(sessionFlags, flag)
}

// refuseEmptyFlags fails if a flag that needs a value was given an empty one.
func refuseEmptyFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if err == nil && needsValue(cmd, flag.Name) && isEmpty(flag.Value) {
			err = codec.InvalidArgument.Errorf("--%s must not be empty; give it a value, or leave it out", flag.Name)
		}
	})
	return err
}

// isEmpty reports whether a flag of text, or any of its repeats, is blank.
func isEmpty(value pflag.Value) bool {
	texts := []string{value.String()}
	switch v := value.(type) {
	case *settingValue:
		texts = v.texts
	case paramValue:
		texts = []string{v.field.String()}
		if list, isList := v.field.Interface().([]string); isList {
			texts = list
		}
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.TrimSpace(text) == "" })
}
