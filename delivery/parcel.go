package delivery

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// parcel is a message of the result stream: what one runner had ready for one
// epoch of one owner. The owner regroups results into batches of its own.
type parcel struct {
	Version int            `json:"v"`
	Owner   string         `json:"owner"`
	Epoch   uint64         `json:"epoch"`
	Runner  string         `json:"runner"`
	Results []codec.Result `json:"results"`
	// Offers were promised by the sidecar run named in Tenant. See promise.go.
	Offers []event `json:"offers,omitempty"`
	Tenant string  `json:"tenant,omitempty"`

	address string // the owner's
	bytes   int
}

func newParcel(address string, epoch uint64, runner string) *parcel {
	return &parcel{Version: version, Owner: subjects.Name(address), Epoch: epoch, Runner: runner, address: address}
}

// add reports whether r fitted. The first result always does.
func (p *parcel) add(b *bus.Bus, r codec.Result) bool {
	const fields, envelope = 1024, 3072
	s := codec.OrZero(r.Structured)
	size := len(r.Result) + len(r.OutputTail) + len(r.Label) + len(r.Omitted) + len(s.Data) + len(s.Preview) + (2+len(r.Images))*fields
	limit := min(codec.MaxBatchBytes, b.MaxBody()) - envelope
	if len(p.Results) == codec.MaxBatchResults || len(p.Results) > 0 && p.bytes+size > limit {
		return false
	}
	p.Results = append(p.Results, notice.InEpoch(r, p.Epoch))
	p.bytes += size
	return true
}

// publish stores the parcel on a subject of its own, where a retry only replaces it.
func (p *parcel) publish(ctx context.Context, b *bus.Bus, keep time.Duration) (at bus.Ref, err error) {
	if p.Epoch == protocol.CurrentEpoch {
		card, err := ReadSessionInfo(ctx, b, p.address)
		if err != nil {
			return at, err
		}
		p.Epoch = max(card.Epoch, epoch.First)
		for i := range p.Results {
			p.Results[i].Epoch = p.Epoch
		}
	}
	header := nats.Header{subjects.EpochHeader: {strconv.FormatUint(p.Epoch, 10)}}
	if trace := p.Results[0].Traceparent; trace != "" && !slices.ContainsFunc(p.Results, func(r codec.Result) bool { return r.Traceparent != trace }) {
		header.Set(subjects.TraceHeader, trace)
	}
	subject := subjects.Result(p.address, p.Epoch, p.Runner, codec.RandomToken())
	return b.Put(ctx, subjects.ResultStream, bus.Write{Subject: subject, Header: header, Body: marshal.Pack(p), Keep: keep})
}

// openParcel refuses a parcel whose body claims more than its subject does.
// Only the subject is something that the server can vouch for.
func openParcel(m *bus.Stored) (*parcel, error) {
	from := subjects.OriginOf(m.Subject)
	p := parcel{address: from.Owner}
	if err := marshal.UnpackVersioned("a batch in "+m.Subject, version, m.Data, &p); err != nil {
		return nil, err
	}
	if m.Subject != subjects.Result(from.Owner, p.Epoch, p.Runner, from.Key) || p.Owner != subjects.Name(from.Owner) || !isAddress(from.Owner) ||
		len(p.Offers) > 0 && p.Runner != subjects.Host(from.Owner) || len(p.Results) > codec.MaxBatchResults || slices.ContainsFunc(p.Results, malformed) {
		return nil, codec.Internal.Errorf("a batch in %s does not match its subject, or is malformed", m.Subject)
	}
	return &p, nil
}

// malformed reports whether r has something that no sidecar would have put there.
func malformed(r codec.Result) bool {
	switch {
	case r.Runner != "" && subjects.CheckName(r.Runner) != nil, r.Traceparent != "" && !ids.IsTraceparent(r.Traceparent):
		return true
	case r.DaemonNotice != codec.DaemonNotice{}:
		return !ids.IsNotice(r.JobID) || r.NoticeID != r.JobID || !ids.IsDaemon(r.DaemonID) || r.Sender != nil || r.Structured != nil
	case r.Sender != nil:
		return !ids.IsMessage(r.JobID) || subjects.CheckName(r.Sender.From) != nil
	}
	return !ids.IsJob(r.JobID) || r.Structured != nil && r.Structured.Data != "" && !json.Valid([]byte(r.Structured.Data))
}

func (p *parcel) find(jobID string) int {
	return slices.IndexFunc(p.Results, func(r codec.Result) bool { return r.JobID == jobID })
}
