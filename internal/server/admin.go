package server

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
)

// adminAPI serves what only an operator may ask of the sidecar itself.
type adminAPI struct {
	stopper   *control.Stopper
	disk      *retention.Disk
	lifecycle Lifecycle
	tasks     *background.Group
}

func (a *adminAPI) drain(ctx context.Context, _ *request, _ *codec.None) (*codec.None, error) {
	return &codec.None{}, a.lifecycle.AwaitDrained(ctx)
}

func (a *adminAPI) shutdown(_ context.Context, _ *request, p *protocol.ShutdownParams) (*codec.None, error) {
	mode := keeper.Detach
	if p.StopJobs {
		if err := a.stopper.StopLocal(a.tasks.Context()); err != nil {
			return nil, err
		}
		mode = keeper.Shutdown
	}
	a.lifecycle.Leave(mode)
	return &codec.None{}, nil
}

// makeRoom is asked by another sidecar of the home, when that is over max_disk.
func (a *adminAPI) makeRoom(context.Context, *request, *codec.None) (*codec.None, error) {
	a.disk.EvictOwn()
	return &codec.None{}, nil
}
