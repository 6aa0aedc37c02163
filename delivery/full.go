package delivery

import "context"

// Full returns an error, which names the limit, if this sidecar's results are held up
// because the NATS server has no room.
func (in *Inbox) Full() error { return in.cfg.Bus.Full() }

// UntilFull runs wait, and cancels it if Full has an error meanwhile. It then returns that.
func (in *Inbox) UntilFull(ctx context.Context, wait func(context.Context) error) error {
	return in.cfg.Bus.UntilFull(ctx, wait)
}
