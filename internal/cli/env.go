package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

type envFlags struct {
	Format string `json:"format" default:"shell" oneof:"shell json" help:"how to write them; json also has JOBCAR_SESSION"`
}

func (s serviceCommands) env(ctx context.Context, f *envFlags) error {
	if s.target.Hosted() {
		return codec.PermissionDenied.Errorf("a job gets no credentials beyond its own session")
	}
	if err := confine.Check(); err != nil {
		return err
	}
	// Requests from the nats CLI need a sidecar to answer them.
	err := s.conn.withClient(ctx, access{readOnly: true}, func(*client.Client) error { return nil })
	if err != nil && !isUnserved(err) {
		return err
	}
	cfg, err := s.target.Settings()
	if err != nil {
		return err
	}
	address := bus.Address{}
	if cfg.Embedded() {
		if address, err = bus.FindBroker(ctx, s.target.Home, cfg.IdleAfter); err != nil {
			return err
		}
		cfg.Server = address.URL()
	}
	var script strings.Builder
	variables := map[string]string{home.SessionVariable: s.target.Session}
	for _, v := range [][2]string{
		{"NATS_URL", cfg.Server}, {"NATS_USER", address.User}, {"NATS_PASSWORD", address.Password}, {"NATS_CREDS", cfg.Creds}, {"NATS_CONTEXT", cfg.Context},
		{"NATS_CA", cfg.TLSCA}, {"NATS_CERT", cfg.TLSCert}, {"NATS_KEY", cfg.TLSKey},
	} {
		if v[1] != "" {
			variables[v[0]] = v[1]
			fmt.Fprintf(&script, "export %s=%s\n", v[0], shellescape.Quote(v[1]))
		}
	}
	if f.Format == "json" {
		return printJSON(variables)
	}
	if cfg.Creds != "" { // the nats CLI has no variable for it
		fmt.Fprintf(os.Stderr, "jobcar: with one session's credentials, give nats --inbox-prefix %s\n", subjects.ReplyPrefix(s.target.Session))
	}
	_, err = fmt.Print(script.String())
	return err
}
