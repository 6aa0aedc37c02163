package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/broker"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/internal/wire"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func (a *app) serviceCommands() []*cobra.Command {
	up := command(a, "up", "Start the sidecar, and remember its settings", "jobcar --session build-1 up --allow hub --workspace ~/src", a.up)
	serve := command(a, "serve", "Run the sidecar in the foreground", "jobcar --session build-1 serve --allow hub", a.serve)
	addSettings(up.Flags(), false)
	addSettings(serve.Flags(), false)
	return []*cobra.Command{
		up, serve,
		command(a, "status", "Show which of jobcar's processes are running", "jobcar status", a.status),
		command(a, codec.OpDrain.Name, codec.OpDrain.Summary, "jobcar --session build-1 drain", a.drain),
		command(a, "down", "Stop every job and process of this home", "jobcar down", a.down),
		command(a, "doctor", "Check the home, the bus and the sidecar, and send a job round", "jobcar doctor", a.doctor),
		a.fleetCommand(),
		command(a, "env", "Print the variables that let the nats CLI onto the bus", `eval "$(jobcar env)" && nats micro ls`, a.env),
		command(a, "decode", "Turn a message on stdin into JSON", "nats sub 'jobcar.>' --translate 'jobcar decode'", decode),
		command(a, "version", "Print the version", "jobcar version", a.version),
	}
}

type process struct {
	PID int    `json:"pid"`
	URL string `json:"url,omitempty"`
}

type status struct {
	Broker  *process `json:"broker"`
	Sidecar *process `json:"sidecar"`
	Keeper  *process `json:"keeper"`
}

func (a *app) status(context.Context, *codec.None) error {
	if err := a.checkInSight(a.target.Dir()); err != nil {
		return err
	}
	find := func(slot service.Slot) *process {
		if id, alive := slot.Holder(); alive {
			return &process{PID: id.PID}
		}
		return nil
	}
	s := status{find(a.target.Home.Broker()), find(a.target.Dir().Sidecar()), find(a.target.Dir().Keeper())}
	if s.Broker != nil {
		s.Broker.URL = broker.URL(a.target.Home.Broker())
	}
	return show(a, &s, func(s *status) string {
		line := func(p *process) string {
			if p == nil {
				return "not running"
			}
			return fmt.Sprintf("pid %d  %s", p.PID, p.URL)
		}
		return sheet("session", a.target.Session, "home", string(a.target.Home), "broker", line(s.Broker), "sidecar", line(s.Sidecar), "keeper", line(s.Keeper))
	})
}

// checkInSight fails if this process cannot see the home's services, or those of the given sessions.
func (a *app) checkInSight(sessions ...home.Session) error {
	if err := confine.Check(); err != nil {
		return err
	}
	slots := []service.Slot{a.target.Home.Broker()}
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

type serveFlags struct {
	Drain bool `json:"drain" help:"on SIGTERM or Ctrl-C, finish the jobs first, as in a container that they would not outlive"`
}

func (a *app) serve(ctx context.Context, f *serveFlags) error {
	given, s, err := a.newSettings()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	log := s.Logger(os.Stderr)
	car, err := sidecar.Start(ctx, sidecar.Config{Session: a.target.Session, Home: string(a.target.Home), Settings: s, Succession: true, Logger: log})
	if err != nil {
		return err
	}
	if err := cmp.Or(given.Remember(a.target.Dir()), a.status(ctx, nil)); err != nil {
		return cmp.Or(car.Detach(), err)
	}
	select {
	case <-car.Done():
		return car.Wait()
	case <-ctx.Done():
	}
	stop()
	if f.Drain { // a second signal ends the process
		log.Warn("draining")
		return car.Drain(context.WithoutCancel(ctx))
	}
	log.Warn("leaving; running jobs go on, and `jobcar down` stops them")
	return car.Detach()
}

// newSettings returns what `up` and `serve` are to remember, and what that comes to.
func (a *app) newSettings() (given settings.Given, s settings.Settings, err error) {
	if a.target.Hosted() {
		return nil, s, codec.InvalidArgument.Errorf("a job's own session is served by its runner; name another with --session")
	}
	if given, err = settings.Remembered(a.target.Dir()); err != nil {
		return nil, s, err
	}
	given = a.target.Given.Over(given)
	if s, err = given.Resolve(); err != nil {
		return nil, s, err
	}
	if s.Workspace != "" {
		err = settings.CheckDir("workspace", s.Workspace)
	}
	_, noShell := s.FindShell()
	return given, s, cmp.Or(err, noShell)
}

func (a *app) env(ctx context.Context, _ *codec.None) error {
	if a.target.Hosted() {
		return codec.PermissionDenied.Errorf("a job gets no credentials beyond its own session")
	}
	if err := confine.Check(); err != nil {
		return err
	}
	// Requests from the nats CLI need a sidecar to answer them.
	err := a.withClient(ctx, func(*client.Client) error { return nil })
	if err != nil && !errors.Is(err, errUnserved) && !errors.Is(err, errNeverServed) {
		return err
	}
	s, err := a.target.Settings()
	if err != nil {
		return err
	}
	address := bus.Address{}
	if s.Embedded() {
		if address, err = bus.FindBroker(ctx, a.target.Home, s.IdleAfter); err != nil {
			return err
		}
		s.Server = address.URL()
	}
	var script strings.Builder
	for _, v := range [][2]string{
		{"NATS_URL", s.Server}, {"NATS_USER", address.User}, {"NATS_PASSWORD", address.Password}, {"NATS_CREDS", s.Creds}, {"NATS_CONTEXT", s.Context},
		{"NATS_CA", s.TLSCA}, {"NATS_CERT", s.TLSCert}, {"NATS_KEY", s.TLSKey},
	} {
		if v[1] != "" {
			fmt.Fprintf(&script, "export %s=%s\n", v[0], shellescape.Quote(v[1]))
		}
	}
	if s.Creds != "" { // the nats CLI has no variable for it
		fmt.Fprintf(os.Stderr, "jobcar: with one session's credentials, give nats --inbox-prefix %s\n", subjects.ReplyPrefix(a.target.Session))
	}
	_, err = fmt.Print(script.String())
	return err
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

func (a *app) version(context.Context, *codec.None) error {
	type build struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}
	return show(a, &build{version.Release, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}, func(b *build) string {
		return fmt.Sprintf("jobcar %s (%s, %s)", b.Version, b.Go, b.Platform)
	})
}
