package runner

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
)

// KeeperClient holds the connection to the session's keeper, which a Runner makes
// and replaces.
type KeeperClient struct {
	dir     home.Session
	restart *keeper.RestartSpec

	mu   sync.Mutex    // no other lock is taken under it
	link *keeper.Link  // nil while the keeper is being replaced
	up   chan struct{} // closed once link is set
}

// NewKeeperClient returns a client that is not connected yet. restart, which may be
// nil, tells the keeper how to replace a sidecar that dies.
func NewKeeperClient(dir home.Session, restart *keeper.RestartSpec) *KeeperClient {
	return &KeeperClient{dir: dir, restart: restart, up: make(chan struct{})}
}

// AwaitCollected returns once the keeper has forgotten the jobs that it was told to.
func (k *KeeperClient) AwaitCollected(ctx context.Context) {
	if link := k.current(); link != nil {
		link.AwaitCollected(ctx)
	}
}

// dial connects to the keeper, and starts one if there is none.
func (k *KeeperClient) dial(ctx context.Context) (*keeper.Link, error) {
	return keeper.Attach(ctx, k.dir.Keeper(), k.restart)
}

// redial repeats dial until it works, ctx ends, or the session's directory is gone.
func (k *KeeperClient) redial(ctx context.Context, log *slog.Logger) (*keeper.Link, error) {
	policy := backoff.NewExponentialBackOff(backoff.WithMaxInterval(5*time.Second), backoff.WithMaxElapsedTime(0))
	attempt := func() (*keeper.Link, error) {
		if _, err := os.Stat(string(k.dir)); os.IsNotExist(err) {
			return nil, backoff.Permanent(err)
		}
		return k.dial(ctx)
	}
	return backoff.RetryNotifyWithData(attempt, backoff.WithContext(policy, ctx), func(err error, _ time.Duration) {
		log.Error("cannot start a keeper", "error", err)
	})
}

func (k *KeeperClient) current() *keeper.Link {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.link
}

func (k *KeeperClient) connected() <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.up
}

// set makes link, which may be nil, the current one. The caller holds the runner's
// lock, so that no job is given to a keeper before it has been reconciled with.
func (k *KeeperClient) set(link *keeper.Link) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.link = link
	if link == nil {
		k.up = make(chan struct{})
	} else {
		close(k.up)
	}
}
