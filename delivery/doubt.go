package delivery

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// A stream's leader that has been cut off does not know it at once, and goes on
// answering reads. So on a cluster, that something is not there can be believed
// only once it has been so for longer than such a leader lasts.

const (
	deposedPatience = time.Minute
	doubtPause      = time.Second
)

// doubt is a thing that a read has not found.
type doubt struct{ first, last time.Time }

// isAbsent reports whether to believe that a read has not found what key names.
func (in *Inbox) isAbsent(key string) bool {
	if !in.cfg.Bus.Clustered {
		return true
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if time.Since(in.doubtsPruned) > doubtPause {
		maps.DeleteFunc(in.doubts, func(_ string, d doubt) bool { return time.Since(d.last) > 10*deposedPatience })
		in.doubtsPruned = time.Now()
	}
	d := doubt{cmp.Or(in.doubts[key].first, time.Now()), time.Now()}
	in.doubts[key] = d
	return d.last.Sub(d.first) > deposedPatience
}

// reconsider leaves a parcel in the stream, and reads it again until it can be judged.
func (in *Inbox) reconsider(m *bus.Stored) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.book.parcels[m.Subject] = received{at: m.Ref, keepUntil: m.Expiry().UnixMilli(), doubted: true}
	in.toReconsider.Notify()
}

func (in *Inbox) judgeDoubted(ctx context.Context) error {
	in.mu.Lock()
	var doubted []string
	for subject, m := range in.book.parcels {
		if m.doubted {
			doubted = append(doubted, subject)
		}
	}
	in.mu.Unlock()
	for _, subject := range doubted {
		m, err := in.cfg.Bus.Last(ctx, subjects.ResultStream, subject)
		switch {
		case m.Genuine():
			err = in.judge(ctx, m)
		case err == nil && in.isAbsent(subject):
			in.mu.Lock()
			delete(in.book.parcels, subject)
			in.mu.Unlock()
		default:
			in.toReconsider.Notify()
		}
		if err != nil {
			in.toReconsider.Notify()
			return err
		}
	}
	return nil
}
