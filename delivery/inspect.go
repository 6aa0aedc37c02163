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
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// Everything in this file only reads, and works whether or not a sidecar serves
// the session. An owner may be subjects.Any.

// Sessions returns a page of all sessions, by name.
func Sessions(ctx context.Context, b *bus.Bus, p codec.Paging) (list codec.SessionList, err error) {
	cards := map[string]SessionInfo{} // by address; one that is rewritten during the scan comes twice
	err = b.Scan(ctx, subjects.SessionStream, subjects.SessionInfo(subjects.Any), 0, func(m *bus.Stored) error {
		// One that cannot be read is left out, so that no session can spoil the list.
		address := subjects.SessionOf(m.Subject)
		if card, unreadable := decodeCard(m); unreadable == nil && isAddress(address) && (!card.Closed || address == subjects.Host(address)) {
			cards[address] = card
		}
		return nil
	})
	if err != nil {
		return list, err
	}
	addresses, page := protocol.Cut(slices.Sorted(maps.Keys(cards)), p)
	list = codec.SessionList{Sessions: make([]codec.SessionSummary, len(addresses)), Page: page}
	var pings errgroup.Group
	pings.SetLimit(64)
	for i, address := range addresses {
		pings.Go(func() error {
			live, err := PingSession(ctx, b, address, Ping{})
			card := cards[address]
			list.Sessions[i] = codec.SessionSummary{Session: subjects.Name(address), Epoch: card.Epoch, Closed: card.Closed, Host: card.Host, Live: live != nil}
			return err
		})
	}
	return list, pings.Wait()
}

// Describe returns the state of a session, as its ledger has it.
func Describe(ctx context.Context, b *bus.Bus, session string) (codec.Session, error) {
	session, err := Locate(ctx, b, session)
	if err != nil {
		return codec.Session{}, err
	}
	s, err := (&ledger{bus: b, owner: session}).load(ctx)
	if err != nil {
		return codec.Session{}, err
	}
	if s.Generation.Number == 0 { // as it will be when first opened
		s.Generation.Advance("")
	}
	owed := map[string]bool{}
	messages := map[string]bool{}
	err = b.Scan(ctx, subjects.ResultStream, subjects.Results(session), 0, func(m *bus.Stored) error {
		p, _ := openParcel(m) // one that cannot be read is not delivered either
		for _, r := range codec.OrZero(p).Results {
			if !s.consumed(r.JobID) && s.admits(r.JobID, p.Epoch) {
				owed[r.JobID] = true
				if r.Sender != nil {
					messages[r.JobID] = true
				}
			}
		}
		return nil
	})
	return codec.Session{
		Session: subjects.Name(session), Epoch: s.Generation.Number, Closed: s.Generation.Closed,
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
	if !ids.IsItem(jobID) {
		return nil, nil
	}
	h := &history{jobID: jobID, takers: map[string]string{}}
	if err := scanLedger(ctx, b, owner, 0, h.mentions, h.note); err != nil {
		return nil, err
	}
	err := scanCopies(ctx, b, owner, jobID, func(m *bus.Stored, _ *parcel) error {
		h.published(m.Time.UnixMilli(), "by "+subjects.OriginOf(m.Subject).Writer)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A runner's dead letter is in no ledger.
	err = scanLetters(ctx, b, owner, jobID, func(_ bus.Ref, dead codec.DeadLetter) error {
		if len(h.steps) == 0 || h.steps[len(h.steps)-1].Event != "dead" {
			h.steps = append(h.steps, codec.Step{At: dead.At, Event: "dead", Detail: string(dead.Reason)})
		}
		return nil
	})
	if h.first.At != 0 {
		h.steps = slices.Insert(h.steps, 0, h.first)
	}
	return h.steps, err
}

type history struct {
	jobID      string
	first      codec.Step        // its first publication
	takers     map[string]string // the command that each of its batches went to
	steps      []codec.Step
	attributed bool
}

func (h *history) published(at int64, by string) {
	if h.first.At == 0 || at < h.first.At {
		h.first.At = at
		h.first.Event = "published"
	}
	if h.first.Detail == "" || !h.attributed && by != "" { // a later copy is not the one that counted
		h.first.Detail = cmp.Or(by, "in "+string(subjects.ResultStream))
		h.attributed = by != ""
	}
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
		step.Detail = fmt.Sprintf("as %s to %s", e.Delivery, e.Via)
		if e.Kind == reoffered {
			step.Event = "retried"
		}
		if e.Detail != "" {
			step.Detail += ", after: " + e.Detail
		}
	case acked:
		step.Event = "consumed"
		step.Detail = fmt.Sprintf("by %s, as %s", h.takers[e.Delivery], e.Delivery)
	case buried:
		step.Event = "dead"
		step.Detail = e.Detail
	case adopted:
		step.Detail = fmt.Sprintf("into epoch %d", e.Epoch)
	case moved:
		step.Event = "adopted"
		step.Detail = "by session " + e.To
	default:
	}
	h.steps = append(h.steps, step)
}
