package bus

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// Metadata of each stream.
const (
	versionKey     = "jobcar_format"
	idKey          = "jobcar_id"
	streamsVersion = 1
)

// Streams lists jobcar's streams.
var Streams = []subjects.Stream{subjects.ResultStream, subjects.DeadStream, subjects.LedgerStream, subjects.SessionStream}

func streamConfig(name subjects.Stream) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: string(name), Subjects: name.Captures(), Storage: jetstream.FileStorage,
		AllowDirect: true, AllowMsgTTL: true,
		Metadata: map[string]string{versionKey: strconv.Itoa(streamsVersion), idKey: codec.RandomToken()},
	}
	if name == subjects.ResultStream || name == subjects.DeadStream {
		source, destination := subjects.FeedMapping()
		config.RePublish = &jetstream.RePublish{Source: source, Destination: destination}
	}
	if name == subjects.DeadStream || name == subjects.SessionStream {
		config.MaxMsgsPerSubject = 1
	}
	return config
}

func (b *Bus) openStreams(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	opened := make([]jetstream.Stream, len(Streams))
	var group errgroup.Group
	for i, name := range Streams {
		group.Go(func() (err error) {
			opened[i], err = b.openStream(ctx, name)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	b.streams = map[subjects.Stream]jetstream.Stream{}
	for i, name := range Streams {
		b.streams[name] = opened[i]
	}
	b.ID = b.streams[subjects.LedgerStream].CachedInfo().Config.Metadata[idKey]
	return nil
}

func (b *Bus) openStream(ctx context.Context, name subjects.Stream) (jetstream.Stream, error) {
	stream, err := b.js.Stream(ctx, string(name))
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = b.js.CreateStream(ctx, streamConfig(name))
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		stream, err = b.js.Stream(ctx, string(name))
	}
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled),
		errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, codec.Unavailable.Errorf("the NATS server has no JetStream for this account; start it with -js")
	case refused && refusal.Code == 400:
		return nil, codec.Unavailable.Errorf("the NATS server refuses stream %s: %s", name, refusal.Description)
	case err != nil:
		return nil, err
	}
	config := stream.CachedInfo().Config
	if !config.AllowMsgTTL {
		return nil, codec.Unavailable.Errorf("stream %s has no per-message TTL: jobcar needs nats-server 2.11 or later, and this is %s",
			name, b.Conn.ConnectedServerVersion())
	}
	found, _ := strconv.Atoi(config.Metadata[versionKey])
	return stream, codec.CheckVersion("stream "+string(name), found, streamsVersion)
}

// Replaced reports whether the streams are no longer those that Open found, as
// when a server comes back without its store.
func (b *Bus) Replaced(ctx context.Context) (replaced bool, err error) {
	err = b.Retry(ctx, "check the streams", func(ctx context.Context) error {
		stream, err := b.js.Stream(ctx, string(subjects.LedgerStream))
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			replaced = true
			return nil
		}
		replaced = err == nil && stream.CachedInfo().Config.Metadata[idKey] != b.ID
		return err
	})
	return replaced, err
}

// ttl rounds up to the whole second that the server needs.
func ttl(d time.Duration) time.Duration { return max(time.Second, d.Round(time.Second)) }
