package client

import (
	"context"

	"github.com/jobcar/jobcar/codec"
)

// Pools returns the backlog and the runners of the pools that the session may see.
func (c *Client) Pools(ctx context.Context, p codec.PoolListParams) (*codec.PoolList, error) {
	return Call(ctx, c, codec.OpPoolList, p)
}
