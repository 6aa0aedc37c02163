package client

import (
	"context"
	"encoding/json"

	"github.com/jobcar/jobcar/codec"
)

// HubJobs returns what is running, and consumes the results of what has ended.
func (c *Client) HubJobs(ctx context.Context) (*codec.Snapshot, error) {
	return Consume(ctx, c, codec.OpHubJobs, codec.HubJobsParams{}, nil)
}

// HubWait waits for the first result or message, and consumes what is ready.
func (c *Client) HubWait(ctx context.Context, p codec.HubWaitParams) (*codec.HubWaitReply, error) {
	return Consume(ctx, c, codec.OpHubWait, p, nil)
}

// Cancel stops jobs, named by job id or agent id, and consumes their results.
func (c *Client) Cancel(ctx context.Context, ids ...string) (*codec.HubCancelReply, error) {
	return Consume(ctx, c, codec.OpHubCancel, codec.HubCancelParams{IDs: ids}, nil)
}

// Send sends a message, once, and with Await consumes the reply to it.
func (c *Client) Send(ctx context.Context, p codec.HubSendParams) (*codec.HubSendReply, error) {
	return Consume(ctx, c, codec.OpHubSend, p, nil)
}

// Peers lists who can be sent a message.
func (c *Client) Peers(ctx context.Context, p codec.Paging) (*codec.PeerList, error) {
	return Call(ctx, c, codec.OpHubPeers, p)
}

// Yield hands back data as JSON, unless it is nil. If the reply says final, that
// is the structured output of the job whose session this is.
func (c *Client) Yield(ctx context.Context, data any) (*codec.YieldReply, error) {
	var p codec.YieldParams
	text, err := json.Marshal(data)
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("data: %v", err)
	}
	if data != nil {
		p.Data = codec.RawJSON(text)
	}
	return Call(ctx, c, codec.OpYield, p)
}
