package main

import (
	"cmp"
	"context"
	"os"

	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/sidecar"
)

const embeddedKind = "jobcar, in process"

// openEmbedded runs the sidecar in the submitter's process, as the queues' workers are.
func openEmbedded(ctx context.Context, spec Spec) (opened, error) {
	r := newRig(spec.Binary, spec.Dir, spec.Flags...)
	o := opened{close: r.close}
	// The keeper and the broker are those of a detached sidecar, and so are the settings, which `up` saves.
	if err := cmp.Or(os.Setenv(service.ProgramVariable, spec.Binary), complete(r.command("up")), r.down(ctx)); err != nil {
		return o, err
	}
	target, err := local.Locate(r.home, r.session)
	if err != nil {
		return o, err
	}
	settings, err := target.Settings()
	if err != nil {
		return o, err
	}
	car, err := sidecar.Start(ctx, sidecar.Config{Session: r.session, Home: r.home, Settings: settings})
	if err != nil {
		return o, err
	}
	o.close = func() {
		_ = car.Detach()
		r.close()
	}
	c, err := car.Client(ctx)
	o.useClient(c, nothing)
	return o, err
}
