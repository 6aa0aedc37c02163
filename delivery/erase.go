package delivery

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// EraseSession removes every result, message and dead letter of a session that
// is closed for good, and returns their ids.
func EraseSession(ctx context.Context, b *bus.Bus, session string) (ids []string, err error) {
	err = b.Scan(ctx, subjects.ResultStream, subjects.Results(session), 0, func(m *bus.Stored) error {
		stored, _ := openParcel(m) // one that cannot be read is erased all the same
		for _, result := range codec.OrZero(stored).Results {
			ids = append(ids, result.JobID)
		}
		return b.Erase(ctx, subjects.ResultStream, m.Ref)
	})
	if err != nil {
		return nil, err
	}
	err = scanLetters(ctx, b, session, subjects.Any, func(at bus.Ref, dead codec.DeadLetter) error {
		ids = append(ids, dead.JobID)
		return b.Erase(ctx, subjects.DeadStream, at)
	})
	return ids, err
}
