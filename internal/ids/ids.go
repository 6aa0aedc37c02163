// Package ids makes and recognises the ids of jobs, daemons, messages, notices,
// events, deliveries and traces. An id that passes its check is safe in a subject and a path.
package ids

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"strconv"
	"strings"
)

// Prefixes of ids.
const (
	JobPrefix      = "job_"
	DaemonPrefix   = "dmn_"
	MessagePrefix  = "msg_"
	NoticePrefix   = "ntc_"
	EventPrefix    = "evt_"
	DeliveryPrefix = "dlv_"
)

// originLen characters of base 32 are 60 random bits.
const originLen = 12

// Series makes ids that share a random origin and end in a counter. Any number of them
// can therefore be stored as a few ranges, which is how an owner remembers every result
// that it has consumed. A Series is not safe for concurrent use.
type Series struct {
	prefix, origin string
	count          uint64
}

// seriesLen is how many ids share an origin. Moving on to a new origin lets what is
// stored about the old one expire, gaps and all.
const seriesLen = 99_999

// NewSeries starts a series that no other process shares.
func NewSeries(prefix string) *Series { return &Series{prefix: prefix} }

// Next returns an id that was never used before.
func (s *Series) Next() string {
	if s.count%seriesLen == 0 {
		s.origin = s.prefix + RandomToken()
		s.count = 0
	}
	s.count++
	return s.origin + strconv.FormatUint(s.count, 10)
}

// JobFromKey derives an id from a unique key, for a job that has no Series.
func JobFromKey(key string) string {
	sum := sha256.Sum256([]byte(key))
	return JobPrefix + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:originLen]) + "1"
}

// Split returns the origin and the counter of an id. If ok is true, the id is also safe
// as one token of a subject, and in a path.
func Split(id string) (origin string, n uint64, ok bool) {
	cut := len(JobPrefix) + originLen
	if len(id) <= cut || id[cut] == '0' || strings.Trim(id[:cut], "abcdefghijklmnopqrstuvwxyz234567_") != "" {
		return "", 0, false
	}
	n, err := strconv.ParseUint(id[cut:], 10, 63)
	return id[:cut], n, err == nil
}

// IsJob reports whether id has the form of a job's id, or of a daemon's.
func IsJob(id string) bool { return hasForm(id, JobPrefix) || IsDaemon(id) }

// IsDaemon reports whether id has the form of a daemon's id.
func IsDaemon(id string) bool { return hasForm(id, DaemonPrefix) }

// IsNotice reports whether id has the form of the id of a daemon's notice.
func IsNotice(id string) bool { return hasForm(id, NoticePrefix) }

// IsEvent reports whether id has the form of the id of a job's event.
func IsEvent(id string) bool { return hasForm(id, EventPrefix) }

// IsMessage reports whether id has the form of a message's id.
func IsMessage(id string) bool { return hasForm(id, MessagePrefix) }

// IsItem reports whether id is that of something that an inbox delivers: a job's
// result or event, a message or a daemon's notice.
func IsItem(id string) bool { return IsJob(id) || IsMessage(id) || IsNotice(id) || IsEvent(id) }

func hasForm(id, prefix string) bool {
	if !strings.HasPrefix(id, prefix) {
		return false
	}
	_, _, ok := Split(id)
	return ok
}

// RandomToken returns a short unique string of lower-case letters and digits.
func RandomToken() string { return strings.ToLower(rand.Text()[:originLen]) }
