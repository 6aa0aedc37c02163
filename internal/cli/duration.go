package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// millisSuffix ends the name of every parameter that counts milliseconds.
const millisSuffix = "_ms"

// addDurationFlags gives each flag --X_ms N a twin --X, which takes a duration such as 5m.
func addDurationFlags(cmd *cobra.Command, params any) {
	for _, p := range protocol.ParamsOf(params) {
		name, countsMillis := strings.CutSuffix(p.Name, millisSuffix)
		if countsMillis && p.Help != "" {
			cmd.Flags().Var(durationValue{paramValue{p.In(params)}}, name, "--"+p.Name+" as a duration, such as 30s or 5m")
		}
	}
}

// checkDurationFlags refuses a flag that was given together with its twin.
func checkDurationFlags(cmd *cobra.Command, params any) error {
	for _, p := range protocol.ParamsOf(params) {
		name, countsMillis := strings.CutSuffix(p.Name, millisSuffix)
		if countsMillis && cmd.Flags().Changed(p.Name) && cmd.Flags().Changed(name) {
			return codec.InvalidArgument.Errorf("give --%s or --%s, not both", name, p.Name)
		}
	}
	return nil
}

// durationValue sets a parameter that counts milliseconds from a duration.
type durationValue struct{ millis paramValue }

func (durationValue) String() string { return "" }
func (durationValue) Type() string   { return "duration" }

func (v durationValue) Set(text string) error {
	duration, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || duration < 0 {
		return errors.New("it must be a duration with a unit, such as 500ms, 30s, 5m or 1h30m, and not negative")
	}
	millis := duration.Milliseconds()
	if duration%time.Millisecond != 0 { // round up, since 0 often means no limit
		millis++
	}
	return v.millis.Set(strconv.FormatInt(millis, 10))
}
