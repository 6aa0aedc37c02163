package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/broker"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/internal/wire"
)

// serviceCommands start, stop and inspect jobcar's own processes.
type serviceCommands struct{ deps }

func (s serviceCommands) all() []*cobra.Command {
	up := command("up", "Start the sidecar, and remember its settings", "jobcar --session build-1 up --allow hub --workspace ~/src", s.up)
	serve := command("serve", "Run the sidecar in the foreground", "jobcar --session build-1 serve --allow hub", s.serve)
	addSettings(up.Flags(), false)
	addSettings(serve.Flags(), false)
	return []*cobra.Command{
		up, serve,
		command("status", "Show which of jobcar's processes are running", "jobcar status", s.status),
		command(codec.OpDrain.Name, codec.OpDrain.Summary, "jobcar --session build-1 drain", s.drain),
		command("down", "Stop every job and process of this home", "jobcar down", s.down),
		command("doctor", "Check the home, the bus and the sidecar, and send a job round", "jobcar doctor", doctor(s).run),
		fleetCommands(s).group(),
		command("env", "Print the variables that let the nats CLI onto the bus", `eval "$(jobcar env)" && nats micro ls`, s.env),
		command("decode", "Turn a message on stdin into JSON", "nats sub 'jobcar.>' --translate 'jobcar decode'", decode),
		command("schema", "Print the JSON Schema of every operation's request and reply", "jobcar schema | jq '.properties.start'", printSchema),
		command("version", "Print the version", "jobcar version", s.version),
	}
}

type process struct {
	PID int `json:"pid"`
	// Version is "unknown" for a process of a release that did not record it.
	Version string `json:"version"`
	URL     string `json:"url,omitempty"`
}

type status struct {
	Broker  *process `json:"broker"`
	Sidecar *process `json:"sidecar"`
	Keeper  *process `json:"keeper"`
}

func (s serviceCommands) status(context.Context, *codec.None) error {
	if err := checkVisible(s.target.Home, s.target.Dir()); err != nil {
		return err
	}
	find := func(slot service.Slot) *process {
		if id, alive := slot.Holder(); alive {
			return &process{PID: id.PID, Version: cmp.Or(slot.Release(), "unknown")}
		}
		return nil
	}
	st := status{find(s.target.Home.Broker()), find(s.target.Dir().Sidecar()), find(s.target.Dir().Keeper())}
	if st.Broker != nil {
		st.Broker.URL = broker.URL(s.target.Home.Broker())
	}
	return show(s.out, &st, func(st *status) string {
		line := func(p *process) string {
			if p == nil {
				return "not running"
			}
			return fmt.Sprintf("pid %d  version %s  %s", p.PID, p.Version, p.URL)
		}
		return sheet("session", s.target.Session, "home", string(s.target.Home), "broker", line(st.Broker), "sidecar", line(st.Sidecar), "keeper", line(st.Keeper))
	})
}

// checkVisible fails if this process cannot see the home's services, or those of the given sessions.
func checkVisible(h home.Home, sessions ...home.Session) error {
	if err := confine.Check(); err != nil {
		return err
	}
	slots := []service.Slot{h.Broker()}
	for _, dir := range sessions {
		slots = append(slots, dir.Sidecar(), dir.Keeper())
	}
	for _, slot := range slots {
		if slot.Hidden() {
			return codec.PermissionDenied.Errorf("the %s of this home runs outside this sandbox or container, and cannot be seen from here; "+
				"run this command where it runs, or name another --home", slot.Role)
		}
	}
	return nil
}

func decode(context.Context, *codec.None) error {
	body, err := io.ReadAll(io.LimitReader(os.Stdin, wire.MaxBody))
	if err == nil {
		body, err = marshal.ToJSON(body)
	}
	if err == nil && len(body) > 0 {
		_, err = os.Stdout.Write(append(body, '\n'))
	}
	return err
}

func (s serviceCommands) version(context.Context, *codec.None) error {
	type build struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}
	return show(s.out, &build{version.Release, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}, func(b *build) string {
		return fmt.Sprintf("jobcar %s (%s, %s)", b.Version, b.Go, b.Platform)
	})
}
