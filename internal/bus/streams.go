package bus

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

const (
	versionKey     = "jobcar_format"
	streamsVersion = 1
	// MaxPooled is how many jobs one caller may have waiting in one pool.
	MaxPooled = 10_000
	// clusterReplicas keeps a stream through the loss of any one server.
	clusterReplicas = 3
	// minDuplicateWindow is the shortest duplicate window that the server accepts. Only
	// pool jobs have message ids, and a server reads the whole window back as it starts.
	minDuplicateWindow = 100 * time.Millisecond
)

func (b *Bus) streamConfig(name subjects.Stream) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: string(name), Subjects: []string{name.Captures()}, Storage: jetstream.FileStorage, AllowMsgTTL: true,
		Duplicates: minDuplicateWindow, Replicas: 1, Metadata: map[string]string{versionKey: strconv.Itoa(streamsVersion)},
	}
	if b.Conn.ConnectedClusterName() != "" {
		config.Replicas = clusterReplicas
	}
	switch name {
	case subjects.ResultStream, subjects.DeadStream, subjects.SessionStream:
		source, destination := subjects.FeedMapping()
		config.MaxMsgsPerSubject = 1
		config.RePublish = &jetstream.RePublish{Source: source, Destination: destination}
	case subjects.CheckpointStream, subjects.BodyStream:
		config.MaxMsgsPerSubject = 1
	case subjects.PoolStream:
		config.Retention = jetstream.WorkQueuePolicy
		config.Discard = jetstream.DiscardNew
		config.MaxMsgsPerSubject = MaxPooled
		config.DiscardNewPerSubject = true
		config.Duplicates = 0 // the server's default, for hubs that queue jobs with a message id
	case subjects.QueuedStream:
		config.Retention = jetstream.WorkQueuePolicy
		config.MaxMsgsPerSubject = 1
	case subjects.LedgerStream, subjects.ClaimStream:
	}
	return config
}

var poolStreams = []subjects.Stream{subjects.PoolStream, subjects.ClaimStream}

// openStreams creates the streams that this connection uses. A home's own broker seldom
// has pools, so there those streams are left for OpenPools. That of large bodies is
// likewise left for OpenBodies, as it is where the credentials do not allow it.
func (b *Bus) openStreams(ctx context.Context) error {
	names := subjects.Streams()
	if !b.HasQueued() {
		names = slices.DeleteFunc(names, func(s subjects.Stream) bool { return s == subjects.QueuedStream })
	}
	withBodies := !b.Permissions.Embedded && b.Permissions.May(subjects.BodyStream.Create())
	if !withBodies {
		names = slices.DeleteFunc(names, func(s subjects.Stream) bool { return s == subjects.BodyStream })
	}
	b.bodiesOpen.Store(withBodies)
	if !b.Permissions.Embedded {
		return b.openWithPools(ctx, names)
	}
	return b.open(ctx, slices.DeleteFunc(names, func(s subjects.Stream) bool { return slices.Contains(poolStreams, s) }))
}

// HasQueued reports whether this connection uses subjects.QueuedStream. That stream is
// needed only with credentials, and credentials from an older jobcar do not allow it.
func (b *Bus) HasQueued() bool {
	return !b.Permissions.Embedded && b.Conn.AuthRequired() && b.Permissions.May(subjects.QueuedStream.Create())
}

// OpenPools creates the streams of pools, if they may be missing.
func (b *Bus) OpenPools(ctx context.Context) error {
	if b.poolsOpen.Load() {
		return nil
	}
	return b.openWithPools(ctx, poolStreams)
}

// HasBodies reports whether the stream of large bodies is known to exist, and may be used.
func (b *Bus) HasBodies() bool { return b.bodiesOpen.Load() }

// OpenBodies creates the stream of large bodies, if it may be missing.
func (b *Bus) OpenBodies(ctx context.Context) error {
	if b.bodiesOpen.Load() {
		return nil
	}
	if !b.Permissions.May(subjects.BodyStream.Create()) {
		return codec.PermissionDenied.Errorf("these credentials do not allow the stream %s; write new ones with `jobcar fleet creds`", subjects.BodyStream)
	}
	err := b.open(ctx, []subjects.Stream{subjects.BodyStream})
	b.bodiesOpen.Store(err == nil)
	return err
}

func (b *Bus) openWithPools(ctx context.Context, names []subjects.Stream) error {
	err := b.open(ctx, names)
	b.poolsOpen.Store(err == nil)
	return err
}

func (b *Bus) open(ctx context.Context, names []subjects.Stream) error {
	var group errgroup.Group
	for _, name := range names {
		group.Go(func() error {
			return b.Retry(ctx, "open "+string(name), func(ctx context.Context) error { return b.openStream(ctx, name) })
		})
	}
	return group.Wait()
}

// openStream creates a stream. JetStream also reports success if the stream exists with
// exactly this configuration. So on an isolated bus, no session can create one that leaks
// messages to itself and have the others use it.
func (b *Bus) openStream(ctx context.Context, name subjects.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	stream, err := b.js.CreateStream(ctx, b.streamConfig(name))
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return b.checkStream(ctx, name)
	}
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case errors.Is(err, nats.ErrNoResponders) && b.Conn.ConnectedClusterName() == "", errors.Is(err, jetstream.ErrJetStreamNotEnabled),
		errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return codec.Unavailable.Errorf("the NATS server has no JetStream for this account; start it with -js")
	case refused && refusal.ErrorCode == codeNoPeers: // retried, because the cluster may still be starting
		return errors.New("a cluster needs three servers with JetStream: " + refusal.Description)
	case refused && refusal.Code == 400:
		return codec.Unavailable.Errorf("the NATS server refuses stream %s: %s", name, refusal.Description)
	case err == nil && !stream.CachedInfo().Config.AllowMsgTTL:
		return codec.Unavailable.Errorf("stream %s has no per-message TTL: jobcar needs nats-server 2.14 or later, and this is %s",
			name, b.Conn.ConnectedServerVersion())
	}
	return err
}

// checkStream handles a stream that exists with another configuration. Unless the bus is
// isolated, it accepts an operator's tuning, so long as what jobcar relies on is the same.
func (b *Bus) checkStream(ctx context.Context, name subjects.Stream) error {
	errDiffers := codec.Unavailable.Errorf("stream %s is not configured as this jobcar needs: another version made it, or it was edited; "+
		"`nats stream info %[1]s` shows it", name)
	if b.Permissions.Isolated {
		return errDiffers
	}
	stream, err := b.js.Stream(ctx, string(name))
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	wanted := b.streamConfig(name)
	found, _ := strconv.Atoi(config.Metadata[versionKey])
	if err := marshal.CheckVersion("stream "+string(name), found, streamsVersion); err != nil {
		return err
	}
	if !slices.Equal(config.Subjects, wanted.Subjects) || config.Retention != wanted.Retention || !config.AllowMsgTTL {
		return errDiffers
	}
	return b.noteMaxMsgSize(name, int(config.MaxMsgSize))
}

// noteMaxMsgSize makes MaxBody respect a stream's max_msg_size.
func (b *Bus) noteMaxMsgSize(name subjects.Stream, limit int) error {
	if limit <= 0 {
		return nil
	}
	if limit < MinPayload {
		return codec.Unavailable.Errorf("the max_msg_size of stream %s is %d bytes, and jobcar needs at least %d", name, limit, MinPayload)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.maxMsgSize == 0 || limit < b.maxMsgSize {
		b.maxMsgSize = limit
	}
	return nil
}
