package bus

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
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

func streamConfig(name subjects.Stream, p plan) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: string(name), Subjects: []string{name.Captures()}, Storage: jetstream.FileStorage, AllowMsgTTL: true,
		Duplicates: minDuplicateWindow, Metadata: map[string]string{versionKey: strconv.Itoa(streamsVersion)},
		Replicas: p.replicas, MaxBytes: p.maxBytes[name],
		Discard: jetstream.DiscardNew, // also without a limit, since an operator may add one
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

// openStreams opens the streams that this connection uses, and learns where they are. A home's
// own broker seldom has pools, so there those streams are left for OpenPools. That of large
// bodies is likewise left for OpenBodies, as it is where the credentials do not allow it.
func (b *Bus) openStreams(ctx context.Context) error {
	known, err := b.survey(ctx)
	if err != nil {
		return err
	}
	if known.streams != nil && len(known.streams) == 0 {
		if err := b.checkNoOtherStreams(ctx); err != nil {
			return err
		}
	}
	embedded := b.Permissions.Embedded
	// subjects.QueuedStream is needed only where there are credentials.
	b.hasQueued = known.streams[subjects.QueuedStream] != nil || !embedded && b.Conn.AuthRequired() && b.Permissions.May(subjects.QueuedStream.Create())
	withBodies := known.streams[subjects.BodyStream] != nil || !embedded && b.Permissions.May(subjects.BodyStream.Create())
	names := slices.DeleteFunc(subjects.Streams(), func(s subjects.Stream) bool {
		return s == subjects.QueuedStream && !b.hasQueued || s == subjects.BodyStream && !withBodies || embedded && slices.Contains(poolStreams, s)
	})
	infos, err := b.open(ctx, known, names)
	if err != nil {
		return err
	}
	b.bodiesOpen.Store(withBodies)
	b.poolsOpen.Store(!embedded)
	b.locate(infos)
	if !b.Distant {
		return nil
	}
	if err := b.checkWritesArrive(ctx); err != nil {
		return err
	}
	return b.checkReadsArrive(ctx)
}

// locate sets Clustered and Distant.
func (b *Bus) locate(infos []*jetstream.StreamInfo) {
	b.Distant = !b.Permissions.Embedded && (b.Permissions.apiPrefix != "" || !hasJetStream(b.Conn))
	for _, info := range infos {
		cluster := codec.OrZero(info.Cluster).Name
		b.Clustered = b.Clustered || cluster != "" || info.Config.Replicas > 1
		b.Distant = b.Distant || cluster != "" && cluster != b.Conn.ConnectedClusterName()
	}
}

func hasJetStream(conn *nats.Conn) bool {
	enabled, _ := conn.ConnectedServerJetStream()
	return enabled
}

// HasQueued reports whether this connection uses subjects.QueuedStream. That stream is
// needed only with credentials, and credentials from an older jobcar do not allow it.
func (b *Bus) HasQueued() bool { return b.hasQueued }

// OpenPools creates the streams of pools, if they may be missing.
func (b *Bus) OpenPools(ctx context.Context) error {
	if b.poolsOpen.Load() {
		return nil
	}
	_, err := b.open(ctx, survey{}, poolStreams)
	b.poolsOpen.Store(err == nil)
	return err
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
	_, err := b.open(ctx, survey{}, []subjects.Stream{subjects.BodyStream})
	b.bodiesOpen.Store(err == nil)
	return err
}

// survey asks for the account's limits and streams, unless the server is the home's own
// or the credentials do not allow it.
func (b *Bus) survey(ctx context.Context) (known survey, err error) {
	if b.Permissions.Embedded || !b.MaySurvey() {
		return known, nil
	}
	if known.account, err = b.Account(ctx); err != nil {
		return known, err
	}
	known.streams, err = b.Streams(ctx)
	return known, err
}

// open checks those of the streams that exist, and creates the others.
func (b *Bus) open(ctx context.Context, known survey, names []subjects.Stream) (infos []*jetstream.StreamInfo, err error) {
	var missing []subjects.Stream
	for _, name := range names {
		info := known.streams[name]
		if info == nil {
			missing = append(missing, name)
			continue
		}
		if err := b.adopt(name, info); err != nil {
			return nil, err
		}
		infos = append(infos, info)
	}
	if len(missing) == 0 {
		return infos, nil
	}
	made, err := b.createAll(ctx, known, missing, b.replicas(known))
	if errors.Is(err, errNotClustered) && b.settings.Replicas == 0 {
		made, err = b.createAll(ctx, known, missing, 1)
	}
	return append(infos, made...), err
}

// adopt checks a stream's configuration, and takes up its limits.
func (b *Bus) adopt(name subjects.Stream, info *jetstream.StreamInfo) error {
	if err := b.checkFit(name, info.Config); err != nil {
		return err
	}
	b.room.noteLimits(name, info.Config)
	return nil
}
