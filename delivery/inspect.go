package delivery

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// Everything in this file only reads, and works whether or not a sidecar serves
// the session. An owner may be subjects.Any.

// DeadLetters returns a page of owner's dead letters, newest first.
func DeadLetters(ctx context.Context, b *bus.Bus, owner string, p codec.Paging) (list codec.DeadList, err error) {
	var newest []*bus.Stored
	total := 0
	err = b.Scan(ctx, subjects.DeadStream, subjects.DeadLetters(owner), 0, func(m *bus.Stored) error {
		if total, newest = total+1, append(newest, m); len(newest)-p.Offset > p.Limit {
			newest[0], newest = nil, newest[1:]
		}
		return nil
	})
	slices.Reverse(newest)
	page, _ := codec.Cut(newest, p)
	list = codec.DeadList{DeadLetters: make([]codec.DeadLetter, len(page)), Page: p.Page(len(page), total)}
	for i := 0; i < len(page) && err == nil; i++ {
		list.DeadLetters[i], err = openLetter(page[i])
	}
	return list, err
}

// Sessions returns a page of all sessions, by name.
func Sessions(ctx context.Context, b *bus.Bus, p codec.Paging) (list codec.SessionList, err error) {
	byName := map[string]codec.SessionCard{} // a card that is rewritten during the scan comes twice
	err = b.Scan(ctx, subjects.SessionStream, subjects.Card(subjects.Any), 0, func(m *bus.Stored) error {
		card, err := decodeCard(m)
		if !card.Transient || !card.Closed {
			byName[card.Session] = codec.SessionCard{Session: card.Session, Epoch: card.Epoch, Closed: card.Closed, Host: card.Host}
		}
		return err
	})
	if err != nil {
		return list, err
	}
	list.Sessions, list.Page = codec.Cut(slices.SortedFunc(maps.Values(byName), func(x, y codec.SessionCard) int {
		return cmp.Compare(x.Session, y.Session)
	}), p)
	var pings errgroup.Group
	pings.SetLimit(64)
	for i := range list.Sessions {
		pings.Go(func() (err error) {
			list.Sessions[i].Live, err = isPresent(ctx, b, subjects.Presence(list.Sessions[i].Session))
			return err
		})
	}
	return list, pings.Wait()
}

// Describe returns the state of a session, as its ledger has it.
func Describe(ctx context.Context, b *bus.Bus, session string) (codec.Session, error) {
	s, err := (&ledger{bus: b, owner: session}).load(ctx)
	if err != nil {
		return codec.Session{}, err
	}
	if s.Generation.Number == 0 { // as it will be when first opened
		s.Generation.Advance("")
	}
	owed, messages := map[string]bool{}, map[string]bool{}
	err = b.Scan(ctx, subjects.ResultStream, subjects.Results(session), 0, func(m *bus.Stored) error {
		p, _ := openParcel(m) // one that cannot be read is not delivered either
		for _, r := range codec.OrZero(p).Results {
			if !s.consumed(r.JobID) && s.admits(r.JobID, p.Epoch) {
				if owed[r.JobID] = true; r.Sender != nil {
					messages[r.JobID] = true
				}
			}
		}
		return nil
	})
	return codec.Session{
		Session: session, Epoch: s.Generation.Number, Closed: s.Generation.Closed,
		Running: s.Running, Pending: len(owed), Messages: len(messages), Quiescent: s.Running == 0 && len(owed) == 0,
	}, err
}

// scanCopies visits each parcel that holds the job's result.
func scanCopies(ctx context.Context, b *bus.Bus, owner, jobID string, visit func(*bus.Stored, *parcel) error) error {
	return b.Scan(ctx, subjects.ResultStream, subjects.Results(owner), 0, func(m *bus.Stored) error {
		if bytes.Contains(m.Data, []byte(jobID)) {
			if p, _ := openParcel(m); p != nil && p.find(jobID) >= 0 {
				return visit(m, p)
			}
		}
		return nil
	})
}

// History returns what has happened to a job's result, oldest first, after the
// steps that its runner knows of.
func History(ctx context.Context, b *bus.Bus, owner, jobID string, before []codec.Step) (*codec.History, error) {
	steps, err := traces(ctx, b, owner, jobID)
	if err == nil && len(before)+len(steps) == 0 {
		err = codec.NotFound.Errorf("nothing is known of a job %.64q", jobID)
	}
	return &codec.History{JobID: jobID, Events: append(before, steps...)}, err
}

func traces(ctx context.Context, b *bus.Bus, owner, jobID string) ([]codec.Step, error) {
	if !codec.IsItemID(jobID) {
		return nil, nil
	}
	h := &history{jobID: jobID, takers: map[string]string{}}
	if err := scanLedger(ctx, b, owner, 0, h.mentions, h.note); err != nil {
		return nil, err
	}
	err := scanCopies(ctx, b, owner, jobID, func(m *bus.Stored, _ *parcel) error {
		h.published(m.Time.UnixMilli(), m.Subject)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A runner's dead letter is in no ledger.
	err = b.Scan(ctx, subjects.DeadStream, subjects.DeadLetter(owner, jobID), 0, func(m *bus.Stored) error {
		dead, err := openLetter(m)
		if len(h.steps) == 0 || h.steps[len(h.steps)-1].Event != "dead" {
			h.steps = append(h.steps, codec.Step{At: dead.At, Event: "dead", Detail: string(dead.Reason)})
		}
		return err
	})
	if h.first.At != 0 {
		h.steps = slices.Insert(h.steps, 0, h.first)
	}
	return h.steps, err
}

type history struct {
	jobID  string
	first  codec.Step        // its first publication
	takers map[string]string // the command that each of its batches went to
	steps  []codec.Step
}

func (h *history) published(at int64, subject string) {
	if h.first.At == 0 || at < h.first.At {
		h.first.At, h.first.Event = at, "published"
	}
	h.first.Detail = cmp.Or(subject, "in "+string(subjects.ResultStream))
}

func (h *history) mentions(record []byte) bool {
	for deliveryID := range h.takers {
		if bytes.Contains(record, []byte(deliveryID)) {
			return true
		}
	}
	return bytes.Contains(record, []byte(h.jobID))
}

func (h *history) note(e event) {
	at := slices.Index(e.Jobs, h.jobID)
	if _, ours := h.takers[e.Delivery]; at < 0 && (!ours || e.Kind != reoffered) {
		return
	}
	if at >= 0 && at < len(e.Published) {
		h.published(e.Published[at], "")
	}
	step := codec.Step{At: e.At, Event: string(e.Kind)}
	switch e.Kind {
	case offered, reoffered:
		h.takers[e.Delivery] = e.Via
		if step.Detail = fmt.Sprintf("as %s to %s", e.Delivery, e.Via); e.Kind == reoffered {
			step.Event = "retried"
		}
		if e.Detail != "" {
			step.Detail += ", after: " + e.Detail
		}
	case acked:
		step.Event, step.Detail = "consumed", fmt.Sprintf("by %s, as %s", h.takers[e.Delivery], e.Delivery)
	case buried:
		step.Event, step.Detail = "dead", e.Detail
	case adopted:
		step.Detail = fmt.Sprintf("into epoch %d", e.Epoch)
	case moved:
		step.Event, step.Detail = "adopted", "by session "+e.To
	default:
	}
	h.steps = append(h.steps, step)
}
