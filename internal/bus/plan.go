package bus

import (
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// minBudget is the least room in which all streams can hold their largest message.
	minBudget = 640 << 10
	// maxBudget is the most of a quota that the streams reserve, unless stream_bytes is given.
	maxBudget = 16 << 30
	// defaultBudget is for an account that requires max_bytes, and has no quota.
	defaultBudget = 1 << 30
)

// shares is each stream's percentage of the budget.
var shares = map[subjects.Stream]int64{
	subjects.BodyStream: 40, subjects.LedgerStream: 18, subjects.ResultStream: 16, subjects.ClaimStream: 8, subjects.DeadStream: 6,
	subjects.CheckpointStream: 4, subjects.PoolStream: 3, subjects.QueuedStream: 3, subjects.SessionStream: 2,
}

// plan is how new streams are to be made.
//
// In an account with a quota, each stream gets a max_bytes, even if that is not required.
// Otherwise results could fill the quota. The ledger could then record no acknowledgement,
// and so nothing could be consumed to make room.
type plan struct {
	replicas int
	maxBytes map[subjects.Stream]int64 // empty for no limits
	// optional means that the streams may have no max_bytes, if the server cannot reserve so much.
	optional bool
}

// survey is what the server has said of an account. It is zero if it was not asked.
type survey struct {
	account jetstream.AccountInfo
	streams map[subjects.Stream]*jetstream.StreamInfo
}

// tier returns the limits for streams with so many replicas, and whether the account has any.
func (s survey) tier(replicas int) (jetstream.Tier, bool) {
	if len(s.account.Tiers) == 0 {
		return s.account.Tier, true
	}
	tier, found := s.account.Tiers["R"+strconv.Itoa(replicas)]
	return tier, found
}

// quota returns how much one replica of all of jobcar's streams may hold, or -1 for no limit.
func (s survey) quota(tier jetstream.Tier, replicas int) int64 {
	if s.streams == nil || tier.Limits.MaxStore < 0 {
		return -1
	}
	// A tier's limit and reservations are for one replica. An account's are for all of them.
	copies := int64(replicas)
	limit := tier.Limits.MaxStore
	reserved := int64(tier.ReservedStore)
	used := int64(tier.Store) / copies
	if len(s.account.Tiers) == 0 {
		limit /= copies
		reserved /= copies
	}
	for _, info := range s.streams {
		reserved -= max(0, info.Config.MaxBytes)
		used -= int64(info.State.Bytes)
	}
	return max(0, limit-max(0, reserved, used))
}

// plan sizes the missing streams. Each gets streamBytes, unless that is 0.
func (s survey) plan(missing []subjects.Stream, replicas int, streamBytes int64) (plan, error) {
	p := plan{replicas: replicas, maxBytes: map[subjects.Stream]int64{}}
	tier, allowed := s.tier(replicas)
	if !allowed {
		return p, codec.ResourceExhausted.Errorf("the account has no tier for streams with %d replicas; change --replicas", replicas)
	}
	limits := tier.Limits
	if limits.MaxStreams > 0 && tier.Streams+len(missing) > limits.MaxStreams {
		return p, codec.ResourceExhausted.Errorf("the account allows %d streams (max_streams) and has %d, and jobcar needs %d more",
			limits.MaxStreams, tier.Streams, len(missing))
	}
	quota := s.quota(tier, replicas)
	budget := min(quota/4*3, maxBudget) // the rest is left to the account's other streams
	switch {
	case streamBytes > 0 && quota >= 0 && streamBytes*int64(len(missing)) > quota:
		return p, codec.ResourceExhausted.Errorf("%d streams of %s (stream_bytes) are more than the %s that is free of the account's storage (max_file)",
			len(missing), settings.Bytes(streamBytes), settings.Bytes(quota))
	case streamBytes > 0:
		for _, name := range missing {
			p.maxBytes[name] = streamBytes
		}
		return p, nil
	case quota < 0 && !limits.MaxBytesRequired:
		return p, nil
	case quota < 0:
		budget = defaultBudget
	case budget < minBudget:
		return p, codec.ResourceExhausted.Errorf("the account has %s of storage free (max_file) for each of %d replicas, and jobcar needs 1 MiB; "+
			"raise it, or lower --replicas",
			settings.Bytes(quota), replicas)
	}
	p.optional = !limits.MaxBytesRequired
	for _, name := range missing {
		p.maxBytes[name] = budget * shares[name] / 100
		if limits.StoreMaxStreamBytes > 0 {
			p.maxBytes[name] = min(p.maxBytes[name], limits.StoreMaxStreamBytes)
		}
	}
	return p, nil
}
