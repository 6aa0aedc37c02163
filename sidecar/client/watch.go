package client

import (
	"context"

	"github.com/jobcar/jobcar/codec"
)

// Watch replaces or ends the watch on a job or daemon. Its events come to the inbox.
func (c *Client) Watch(ctx context.Context, p codec.WatchParams) (*codec.WatchReply, error) {
	return Call(ctx, c, codec.OpWatch, p)
}
