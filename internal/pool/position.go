package pool

import (
	"strconv"
	"strings"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
)

// A job's position says where it waits, so that its owner can claim and remove it. It has one
// of three forms:
//
//	SEQUENCE           in subjects.PoolStream; the owner deletes that message
//	key/KEY            on a fleet, where no session may delete: the job has its own subject
//	                   in subjects.QueuedStream, with a random key, and the owner overwrites it
//	shared/KEY/PLACES  the same, for a shared message. PLACES is in hexadecimal, and has a
//	                   bit for the place of each of its jobs in their range of ids.
//
// Until the message is stored, the first form is empty, and PLACES is 0.
const (
	keyPrefix    = "key/"
	sharedPrefix = "shared/"
)

// hasKeys reports whether a sidecar's jobs go to subjects.QueuedStream.
func hasKeys(b *bus.Bus) bool { return b.Permissions.Isolated && b.HasQueued() }

// newPosition returns the position for a job that is about to be queued alone.
func newPosition(b *bus.Bus) string {
	if hasKeys(b) {
		return keyPrefix + ids.RandomToken()
	}
	return ""
}

// sharedPosition returns the position of the entries in a shared message.
func sharedPosition(key string, entries []Entry) string {
	var places uint64
	for _, e := range entries {
		_, place := rangeOf(e.Job.ID)
		places |= 1 << place
	}
	return sharedPrefix + key + "/" + strconv.FormatUint(places, 16)
}

// parseShared is the reverse of sharedPosition, for one of the message's jobs.
func parseShared(position, jobID string) (key string, jobIDs []string) {
	key, hex, _ := strings.Cut(strings.TrimPrefix(position, sharedPrefix), "/")
	places, _ := strconv.ParseUint(hex, 16, rangeSize) // sharedPosition wrote it
	r, _ := rangeOf(jobID)
	for place := range uint64(rangeSize) {
		if places&(1<<place) != 0 {
			jobIDs = append(jobIDs, r.id(place))
		}
	}
	return key, jobIDs
}

// SharingAt returns how the job at a position was queued. The position is empty if it is not known.
func SharingAt(b *bus.Bus, position string) Sharing {
	switch {
	case strings.HasPrefix(position, sharedPrefix):
		return Shared
	case position == "" && hasKeys(b):
		return MaybeShared
	}
	return Alone
}
