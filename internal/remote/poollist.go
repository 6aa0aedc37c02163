package remote

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/pool"
)

// ListPools describes the pools that this session may see.
func (t *Tracker) ListPools(ctx context.Context, p codec.PoolListParams) (*codec.PoolList, error) {
	return pool.Lister{Bus: t.cfg.Bus, Session: t.name, Own: t.countOwn}.List(ctx, p)
}

// countOwn counts the jobs of this sidecar that wait in a pool's queue.
func (t *Tracker) countOwn(poolName string) (count pool.Count) {
	for _, id := range t.table.RemoteByRunner()[""] {
		if rec, _ := t.table.Get(id); rec.Pool == poolName && rec.Submitted && !rec.Waiting {
			count.Add(rec.ForWorker, time.UnixMilli(rec.AcceptedAt))
		}
	}
	return count
}
