package bus

import (
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// minMaxAge is how long a ledger's records last, at the least.
const minMaxAge = 14 * 24 * time.Hour

// checkFit refuses a stream that could lose what jobcar stores in it or, on an isolated bus,
// let one session read or change another's. An operator may have made it, but so may any session.
func (b *Bus) checkFit(name subjects.Stream, config jetstream.StreamConfig) error {
	version, _ := strconv.Atoi(config.Metadata[versionKey]) // an operator need not give one
	if version != 0 {
		if err := marshal.CheckVersion("stream "+string(name), version, streamsVersion); err != nil {
			return err
		}
	}
	wanted := streamConfig(name, plan{})
	for _, problem := range []string{shapeProblem(config, wanted), b.lossProblem(config, wanted), b.accessProblem(config, wanted)} {
		if problem != "" {
			return codec.Unavailable.Errorf("stream %s is not configured as jobcar needs: %s; `nats stream info %[1]s` shows it", name, problem)
		}
	}
	return nil
}

// shapeProblem says why jobcar's reads and writes would not work on the stream, or returns "".
func shapeProblem(config, wanted jetstream.StreamConfig) string {
	name := subjects.Stream(wanted.Name)
	switch {
	case len(config.Subjects) != 1 || config.Subjects[0] != name.Captures() && config.Subjects[0] != name.Tree():
		return "its one subject must be " + name.Tree()
	case config.Retention != wanted.Retention:
		return "its retention must be " + wanted.Retention.String()
	case !config.AllowMsgTTL:
		return "it must have allow_msg_ttl"
	case config.Mirror != nil || len(config.Sources) > 0 || config.SubjectTransform != nil:
		return "it must have no mirror, sources or subject_transform"
	case config.Sealed || config.NoAck || config.AllowMsgCounter || config.SubjectDeleteMarkerTTL > 0:
		return "it must not have sealed, no_ack, allow_msg_counter or subject_delete_marker_ttl"
	case wanted.MaxMsgsPerSubject == 1 && (config.MaxMsgsPerSubject != 1 || config.DiscardNewPerSubject):
		return "its max_msgs_per_subject must be 1, without discard_new_per_subject"
	case wanted.RePublish != nil && !isFeed(name, config.RePublish):
		return fmt.Sprintf("it must republish whole messages from %s to %s, and nowhere else", wanted.RePublish.Source, wanted.RePublish.Destination)
	case wanted.Retention == jetstream.WorkQueuePolicy && config.ConsumerLimits.InactiveThreshold > 0:
		return "its consumer_limits must have no inactive_threshold"
	case config.MaxMsgSize > 0 && config.MaxMsgSize < MinPayload:
		return fmt.Sprintf("its max_msg_size is %d bytes, and must be at least %d", config.MaxMsgSize, MinPayload)
	}
	return ""
}

func isFeed(name subjects.Stream, rule *jetstream.RePublish) bool {
	return rule != nil && !rule.HeadersOnly && rule.Destination == subjects.Feed(rule.Source) &&
		(rule.Source == subjects.AllPublic || rule.Source == name.Tree())
}

// lossProblem says how the stream could drop a message that is still needed, or returns "".
func (b *Bus) lossProblem(config, wanted jetstream.StreamConfig) string {
	name := subjects.Stream(wanted.Name)
	keep := max(minMaxAge, b.settings.KeepBodies())
	switch {
	case config.Storage != jetstream.FileStorage || config.PersistMode != jetstream.DefaultPersistMode:
		return "it would lose messages in a crash, so it must have file storage and the default persist_mode"
	case (config.MaxBytes > 0 || config.MaxMsgs > 0) && config.Discard != jetstream.DiscardNew:
		return "at its max_bytes or max_msgs it would discard what is not consumed, so its discard policy must be new"
	case wanted.MaxMsgsPerSubject != 1 && config.MaxMsgsPerSubject > 0 && (!wanted.DiscardNewPerSubject || !config.DiscardNewPerSubject):
		return "its max_msgs_per_subject would discard what is still needed"
	case config.MaxAge > 0 && (name == subjects.CheckpointStream || name == subjects.SessionStream):
		return "its max_age would discard the state of sessions, so it must have none"
	case config.MaxAge > 0 && config.MaxAge < keep:
		return fmt.Sprintf("its max_age of %s would discard what is not consumed, so it must be none, or at least %s", config.MaxAge, keep)
	}
	return ""
}

// accessProblem says how the stream allows sessions too much or too little, or returns "".
func (b *Bus) accessProblem(config, wanted jetstream.StreamConfig) string {
	switch isolated := b.Permissions.Isolated; {
	case !isolated && (config.DenyDelete || config.DenyPurge):
		return "consumed messages could not be removed, so it must not have deny_delete or deny_purge"
	case isolated && wanted.RePublish == nil && config.RePublish != nil:
		return "its republish would leak messages to other sessions"
	case isolated && (config.AllowRollup || config.AllowMsgSchedules):
		return "allow_rollup_hdrs and allow_msg_schedules would let a session remove or forge another's messages"
	}
	return ""
}
