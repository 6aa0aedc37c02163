package bus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// JetStream's reasons to refuse a stream, for which the client library has no names.
const (
	codeNoPeers          = 10005 // too few servers for the stream's replicas
	codeNoStorage        = 10047 // the account or the server cannot reserve its max_bytes
	codeNotClustered     = 10074
	codeMaxBytesRequired = 10113
	codeMaxBytesExceeded = 10122
)

var errNotClustered = codec.InvalidArgument.Errorf("this JetStream is not a cluster, so its streams can have only one replica; give --replicas 1")

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	return refused && refusal.ErrorCode == code
}

// replicas returns how many replicas to ask for. Only the answer shows whether a distant
// JetStream is a cluster.
func (b *Bus) replicas(known survey) int {
	if b.Permissions.Embedded {
		return 1
	}
	if b.settings.Replicas > 0 {
		return b.settings.Replicas
	}
	if results := known.streams[subjects.ResultStream]; results != nil {
		return results.Config.Replicas
	}
	own := hasJetStream(b.Conn) && (b.Permissions.apiPrefix == "" || b.settings.JSDomain == "" && !b.onLeaf())
	alone := own && (b.Conn.ConnectedClusterName() == "" || b.onLeaf())
	if _, allowed := known.tier(clusterReplicas); alone || !allowed {
		return 1
	}
	return clusterReplicas
}

func (b *Bus) createAll(ctx context.Context, known survey, names []subjects.Stream, replicas int) ([]*jetstream.StreamInfo, error) {
	p, err := known.plan(names, replicas, int64(b.settings.StreamBytes))
	if err != nil {
		return nil, err
	}
	infos := make([]*jetstream.StreamInfo, len(names))
	var group errgroup.Group
	for i, name := range names {
		group.Go(func() (err error) {
			if infos[i], err = b.create(ctx, name, p); err != nil {
				return err
			}
			return b.adopt(name, infos[i])
		})
	}
	return infos, group.Wait()
}

// create creates a stream, or returns the one that has its name.
func (b *Bus) create(ctx context.Context, name subjects.Stream, p plan) (*jetstream.StreamInfo, error) {
	config := streamConfig(name, p)
	info, err := b.requestStream(ctx, config)
	if hasCode(err, codeNoStorage) && p.optional {
		config.MaxBytes = 0
		info, err = b.requestStream(ctx, config)
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) && !b.MaySurvey() {
		// JetStream also reports success if the stream exists with exactly the given
		// configuration. That is the only way to see a stream with such credentials.
		config.Discard = jetstream.DiscardOld
		if same, sameErr := b.requestStream(ctx, config); sameErr == nil {
			return same, nil
		}
	}
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if !refused {
		return info, err
	}
	if b.MaySurvey() { // another session may have created it meanwhile, with another size
		if found, err := b.Streams(ctx); err != nil || found[name] != nil {
			return found[name], err
		}
	}
	return nil, b.explainRefusal(config, refusal)
}

// requestStream asks the server to create a stream, until it does so or refuses.
func (b *Bus) requestStream(ctx context.Context, config jetstream.StreamConfig) (*jetstream.StreamInfo, error) {
	began := time.Now()
	var info jetstream.StreamInfo
	var refusal error
	err := b.Retry(ctx, "open "+config.Name, func(ctx context.Context) error {
		err := b.callAPI(ctx, subjects.Stream(config.Name).Create(), config, &info)
		answer, refused := errors.AsType[*jetstream.APIError](err)
		mayBeStarting := time.Since(began) < setupGrace
		switch {
		case isNotEnabled(err), errors.Is(err, nats.ErrNoResponders) && !mayBeStarting:
			return b.errNoJetStream()
		case !refused, answer.Code == http.StatusServiceUnavailable && answer.ErrorCode != codeServerFull:
			return err
		case answer.ErrorCode == codeNoPeers && (mayBeStarting || b.mayGetPeers(answer, config.Replicas)):
			return fmt.Errorf("the cluster has too few servers for %d replicas: %w", config.Replicas, err)
		}
		refusal = err
		return nil
	})
	if err == nil && refusal == nil && !info.Config.AllowMsgTTL {
		err = codec.Unavailable.Errorf("stream %s has no per-message TTL: jobcar needs nats-server 2.14 or later, and this is %s",
			config.Name, b.Conn.ConnectedServerVersion())
	}
	return &info, errors.Join(err, refusal)
}

// mayGetPeers reports whether a cluster that cannot place a stream may only be starting.
func (b *Bus) mayGetPeers(refusal *jetstream.APIError, replicas int) bool {
	return len(b.Conn.Servers()) >= replicas && !strings.Contains(refusal.Description, "insufficient storage")
}

func (b *Bus) explainRefusal(config jetstream.StreamConfig, refusal *jetstream.APIError) error {
	advice := ""
	switch refusal.ErrorCode {
	case codeNotClustered:
		return errNotClustered
	case jetstream.JSErrCodeStreamNameInUse:
		if !b.MaySurvey() {
			return codec.Unavailable.Errorf("stream %s is not configured as this jobcar would make it, and these credentials cannot check it; they need %s and %s",
				config.Name, subjects.AccountInfo, subjects.ListStreams)
		}
		return codec.Unavailable.Errorf("stream %s is not configured as jobcar needs: its one subject must be %s", config.Name, subjects.Stream(config.Name).Tree())
	case codeNoPeers:
		advice = fmt.Sprintf("; it asked for %d replicas, which --replicas and --stream_bytes can change", config.Replicas)
	case codeNoStorage, codeMaxBytesRequired, codeMaxBytesExceeded:
		advice = "; give a size that fits with --stream_bytes"
	}
	return codec.Unavailable.Errorf("the NATS server refuses stream %s: %s%s", config.Name, refusal.Description, advice)
}
