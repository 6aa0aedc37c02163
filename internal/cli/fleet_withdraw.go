package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fleet"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// withdrawQueued stops the jobs that a revoked session has waiting, in pools and on the runners
// that answer, or those that the sessions of a revoked secret have in pools.
// It returns how many there were.
func (fc fleetCommands) withdrawQueued(ctx context.Context, f *fleet.Fleet, session string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	user, err := f.AccountUser()
	if err != nil {
		return 0, err
	}
	conn, err := fc.connectAs(ctx, f, user)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	b, err := bus.Open(ctx, conn, slog.New(slog.DiscardHandler), nil)
	if err != nil {
		return 0, err
	}
	defer b.Close()
	isRevoked := func(caller string) bool {
		return caller == session || subjects.IsEphemeral(caller) && caller[:strings.LastIndexByte(caller, '-')] == session
	}
	inPools, err := pool.WithdrawAll(ctx, b, isRevoked, delivery.LedgerRetention(0))
	if err != nil {
		return 0, err
	}
	onRunners, err := stopQueuedOnRunners(ctx, b, session)
	return inPools + onRunners, err
}

func stopQueuedOnRunners(ctx context.Context, b *bus.Bus, owner string) (int, error) {
	const maxConcurrent = 16
	all, err := delivery.Sessions(ctx, b, codec.Paging{Limit: math.MaxInt})
	var stopped atomic.Int64
	var runners errgroup.Group
	runners.SetLimit(maxConcurrent)
	for _, s := range all.Sessions {
		if !s.Live || s.Session == owner || ids.IsJob(s.Session) {
			continue
		}
		runners.Go(func() error {
			count, err := stopQueuedOn(ctx, b, s.Session, owner)
			stopped.Add(int64(count))
			if err != nil && !codec.PermissionDenied.Is(err) { // that one runs no jobs for the owner
				return fmt.Errorf("on %s: %w", s.Session, err)
			}
			return nil
		})
	}
	err = errors.Join(err, runners.Wait())
	return int(stopped.Load()), err
}

func stopQueuedOn(ctx context.Context, b *bus.Bus, runner, owner string) (int, error) {
	const pageSize = 16
	c, err := client.OverNATS(b.Conn, runner, owner)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	stopped := map[string]bool{}
	for {
		list, err := c.List(ctx, codec.ListParams{Status: string(codec.Queued), Paging: codec.Paging{Limit: pageSize}})
		if err != nil {
			return len(stopped), err
		}
		before := len(stopped)
		for _, job := range list.Jobs {
			if _, err := client.Call(ctx, c, codec.OpStop, codec.JobRef{JobID: job.ID}); err != nil {
				return len(stopped), err
			}
			stopped[job.ID] = true
		}
		if len(stopped) == before {
			return before, nil
		}
	}
}
