package client

import (
	"context"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
)

// send makes a call. If the keeper cannot give a job this process's state, it
// launches a spawner, which inherits that state, and calls again.
func (c *Client) send(ctx context.Context, op string, request any) ([]byte, error) {
	body, err := c.transport.call(ctx, op, marshal.Pack(request))
	s, isLocal := c.transport.(*socket)
	caller := callerField(request)
	if err == nil || !isLocal || caller == nil || *codec.AsError(err) != *protocol.ErrNeedsSpawner {
		return body, err
	}
	// Where none can be launched, the job gets the nearest state that the keeper can give.
	_ = launchSpawner(ctx, s.target)
	tried := **caller
	tried.SpawnerTried = true
	*caller = &tried
	return c.transport.call(ctx, op, marshal.Pack(request))
}

func launchSpawner(ctx context.Context, target local.Target) error {
	// It is launched from the program that this process would launch a sidecar from.
	launch, err := local.Launch(target.Home, target.Runner, settings.Settings{})
	if err != nil {
		return err
	}
	launch.Slot = target.Dir().Spawner(procstate.Key(procstate.Own()))
	launch.Spec = nil
	if err := os.MkdirAll(launch.Slot.Dir, 0o700); err != nil {
		return err
	}
	return service.RetryConnect(ctx, func() error {
		conn, err := launch.Ensure(ctx)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
