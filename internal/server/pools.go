package server

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/session"
)

// poolsAPI shows pools.
type poolsAPI struct{ tracker *remote.Tracker }

func (a *poolsAPI) list(ctx context.Context, _ *request, p *codec.PoolListParams) (*codec.PoolList, error) {
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	return a.tracker.ListPools(ctx, *p)
}
