package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// setupGrace is how long Open waits for a JetStream that seems to be missing. A leaf's
// link may be just coming up.
const setupGrace = 1200 * time.Millisecond

// MaySurvey reports whether the credentials allow Account and Streams.
func (b *Bus) MaySurvey() bool {
	return b.Permissions.May(subjects.AccountInfo) && b.Permissions.May(subjects.ListStreams)
}

// Account returns the account's JetStream limits, and what it uses of them. If no
// JetStream can be reached, the error says which setting is likely to be wrong.
func (b *Bus) Account(ctx context.Context) (account jetstream.AccountInfo, err error) {
	began := time.Now()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	ignored := b.errNoJetStream()
	slow := time.AfterFunc(setupGrace/4, func() {
		if b.ignoresAccount(ctx) {
			giveUp(ignored)
		}
	})
	defer slow.Stop()
	err = b.Retry(ctx, "reach JetStream", func(ctx context.Context) error {
		// A cluster is silent during an election, and a busy server may be slow. But a leaf
		// is silent for good if it has JetStream, and only for other accounts.
		if b.onLeaf() && b.apiPrefix == "" {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, setupGrace)
			defer cancel()
		}
		err := b.callAPI(ctx, subjects.AccountInfo, nil, &account)
		silent := errors.Is(err, context.DeadlineExceeded)
		switch {
		case isNotEnabled(err),
			errors.Is(err, nats.ErrNoResponders) && time.Since(began) > setupGrace/2,
			silent && b.onLeaf() && b.apiPrefix == "" && b.Conn.FlushTimeout(setupGrace/2) == nil:
			return b.errNoJetStream()
		case silent:
			return errors.New("JetStream has not answered: its cluster has no leader, or it is not enabled for this account")
		}
		return err
	})
	if err != nil && errors.Is(context.Cause(ctx), ignored) {
		return account, ignored
	}
	return account, err
}

func isNotEnabled(err error) bool {
	return errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount)
}

// onLeaf reports whether the server is a leaf node outside any cluster. Such a server
// gives its own name, or its id if it has none, as that of its cluster.
func (b *Bus) onLeaf() bool {
	cluster := b.Conn.ConnectedClusterName()
	return cluster != "" && (cluster == b.Conn.ConnectedServerName() || cluster == b.Conn.ConnectedServerId())
}

func (b *Bus) errNoJetStream() error {
	switch own := b.Conn.ConnectedDomain(); {
	case b.settings.JSDomain != "" && own != "" && own != b.settings.JSDomain:
		return codec.Unavailable.Errorf("no JetStream answers in domain %s, and this server's own is %s; correct --js_domain, or check the leaf node's link",
			b.settings.JSDomain, own)
	case b.settings.JSDomain != "":
		return codec.Unavailable.Errorf("no JetStream answers this account in domain %s; correct --js_domain, or check the leaf node's link", b.settings.JSDomain)
	case b.apiPrefix != "":
		return codec.Unavailable.Errorf("no JetStream answers on %s.>; correct --js_api_prefix, or have this account import the API there", b.apiPrefix)
	case b.onLeaf():
		return codec.Unavailable.Errorf("this server is a leaf node with no JetStream for this account; name its hub's with --js_domain. " +
			"If the hub has no domain, give it one")
	}
	return codec.Unavailable.Errorf("the NATS server has no JetStream for this account; start it with -js and enable it for the account, " +
		"or name another with --js_domain or --js_api_prefix")
}

// Streams returns what the server says of each stream that stores jobcar's subjects.
func (b *Bus) Streams(ctx context.Context) (found map[subjects.Stream]*jetstream.StreamInfo, err error) {
	err = b.Retry(ctx, "list the streams", func(ctx context.Context) error {
		var list struct {
			Streams []*jetstream.StreamInfo
			Missing []string
		}
		if err := b.callAPI(ctx, subjects.ListStreams, map[string]string{"subject": subjects.AllPublic}, &list); err != nil {
			return err
		}
		if len(list.Missing) > 0 {
			return fmt.Errorf("stream %s has no leader", list.Missing[0])
		}
		found = map[subjects.Stream]*jetstream.StreamInfo{}
		for _, info := range list.Streams {
			found[subjects.Stream(info.Config.Name)] = info
		}
		return nil
	})
	return found, err
}
