package client

import (
	"context"

	"github.com/jobcar/jobcar/codec"
)

// StartDaemon starts a daemon, and waits up to two seconds for it to be ready.
// Later readiness, and an exit that was not asked for, come to the inbox.
func (c *Client) StartDaemon(ctx context.Context, p codec.DaemonStartParams) (*codec.DaemonReply, error) {
	return Call(ctx, c, codec.OpDaemonStart, p)
}

// Daemons returns a page of the session's daemons, newest first.
func (c *Client) Daemons(ctx context.Context, p codec.Paging) (*codec.DaemonList, error) {
	return Call(ctx, c, codec.OpDaemonList, p)
}

// Daemon returns one daemon.
func (c *Client) Daemon(ctx context.Context, id string) (*codec.Job, error) {
	return Call(ctx, c, codec.OpDaemonStatus, codec.DaemonRef{JobID: id})
}

// WaitDaemon waits for a line of a daemon's output.
func (c *Client) WaitDaemon(ctx context.Context, p codec.DaemonWaitParams) (*codec.DaemonWaitReply, error) {
	return Call(ctx, c, codec.OpDaemonWait, p)
}

// StopDaemon ends a daemon's whole tree, and returns when it has ended.
func (c *Client) StopDaemon(ctx context.Context, id string) (*codec.StopReply, error) {
	return Call(ctx, c, codec.OpDaemonStop, codec.DaemonRef{JobID: id})
}

// RestartDaemon starts a daemon again under the same id, and waits as StartDaemon does.
func (c *Client) RestartDaemon(ctx context.Context, p codec.DaemonRestartParams) (*codec.DaemonReply, error) {
	return Call(ctx, c, codec.OpDaemonRestart, p)
}

// Input writes to a job or daemon, once. It does not wait for that to be read.
func (c *Client) Input(ctx context.Context, p codec.InputParams) (*codec.InputReply, error) {
	return Call(ctx, c, codec.OpInput, p)
}
