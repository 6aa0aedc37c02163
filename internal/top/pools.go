package top

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/pool"
)

const (
	// maxPoolLines is how many pools are shown above the sessions.
	maxPoolLines = 5
	// minPoolInterval is the least time between two readings of the pools. Each reads every queue.
	minPoolInterval = time.Second
)

// poolLoop reads the pools whenever they may have changed, until ctx ends.
func (c *connection) poolLoop(ctx context.Context) {
	for {
		select {
		case <-c.queue.poolsChanged:
		case <-ctx.Done():
			return
		}
		sleep(ctx, minPause) // a job is announced before it is in its queue
		began := time.Now()
		list, err := c.fetchPools(ctx)
		if err == nil { // or else the last figures stay
			c.state.write(func() { c.state.pools = list.Pools })
		}
		sleep(ctx, max(minPoolInterval, 4*time.Since(began)))
	}
}

func (c *connection) fetchPools(ctx context.Context) (*codec.PoolList, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if c.streams == nil {
		return call(ctx, c, c.scope, c.scope, codec.OpPoolList, codec.PoolListParams{})
	}
	return pool.Lister{Bus: c.streams, Session: c.target.Session}.List(ctx, codec.PoolListParams{})
}

// poolLines draws the pools, those with the longest queues first.
func poolLines(pools []codec.Pool) (lines []line) {
	pools = slices.SortedStableFunc(slices.Values(pools), func(a, b codec.Pool) int { return b.Queued - a.Queued })
	for i, p := range pools {
		if i == maxPoolLines-1 && len(pools) > maxPoolLines {
			return append(lines, line{{faint, fmt.Sprintf("%d more pools: see jobcar pool list", len(pools)-i)}})
		}
		queued := fmt.Sprintf("%d queued", p.Queued)
		if p.Partial {
			queued = fmt.Sprintf("%d+ queued", p.Queued)
		}
		l := line{{faint, "pool "}, {bold, p.Name + "  "}, {plain, fmt.Sprintf("%s · %d running · %s", queued, p.Running, plural(p.Runners, "runner"))}}
		switch {
		case p.Queued > p.Tasks && p.Slots == 0:
			l = append(l, span{red, "  nobody takes its commands"})
		case p.Tasks > 0 && p.Workers == 0:
			l = append(l, span{red, "  nobody takes its tasks"})
		}
		lines = append(lines, l)
	}
	return lines
}
