package delivery

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/bus"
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

	bytes int
}

// add reports whether r fitted. The first result always does.
func (p *parcel) add(b *bus.Bus, r codec.Result) bool {
	const fields, headers = 1024, 4096
	s := codec.OrZero(r.Structured)
	size := len(r.Result) + len(r.OutputTail) + len(r.Label) + len(r.Omitted) + len(s.Data) + len(s.Preview) + (2+len(r.Images))*fields
	limit := min(codec.MaxBatchBytes, int(b.Conn.MaxPayload())) - headers
	if len(p.Results) == codec.MaxBatchResults || len(p.Results) > 0 && p.bytes+size > limit {
		return false
	}
	p.Results, p.bytes = append(p.Results, notice.InEpoch(r, p.Epoch)), p.bytes+size
	return true
}

// publish stores the parcel. Publishing the same jobs again for the same
// occasion, soon after, stores nothing new.
func (p *parcel) publish(ctx context.Context, b *bus.Bus, keep time.Duration, occasion string) (seq uint64, err error) {
	if p.Version = version; p.Epoch == codec.CurrentEpoch {
		card, err := ReadCard(ctx, b, p.Owner)
		if err != nil {
			return 0, err
		}
		p.Epoch = max(card.Epoch, epoch.First)
		for i := range p.Results {
			p.Results[i].Epoch = p.Epoch
		}
	}
	subject := subjects.Result(p.Owner, p.Epoch, p.Runner)
	id := sha256.New()
	id.Write([]byte(subject + " " + occasion))
	for _, r := range p.Results {
		id.Write([]byte(" " + r.JobID))
	}
	return b.Store(ctx, bus.Write{
		Subject: subject, Header: nats.Header{subjects.EpochHeader: {strconv.FormatUint(p.Epoch, 10)}},
		Body: codec.Pack(p), ID: hex.EncodeToString(id.Sum(nil)[:12]), Keep: keep,
	})
}

// openParcel refuses a parcel whose body claims more than its subject does.
// Only the subject is something that the server can vouch for.
func openParcel(m *bus.Stored) (*parcel, error) {
	var p parcel
	if err := codec.UnpackVersioned("a batch in "+m.Subject, version, m.Data, &p); err != nil {
		return nil, err
	}
	if m.Subject != subjects.Result(p.Owner, p.Epoch, p.Runner) || slices.ContainsFunc(p.Results, p.spurious) {
		return nil, codec.Internal.Errorf("a batch in %s does not match its subject, or is malformed", m.Subject)
	}
	return &p, nil
}

// spurious reports whether the parcel's runner had no right to send r. It speaks
// for itself and its jobs; an owner also stores again what it was sent.
func (p *parcel) spurious(r codec.Result) bool {
	if subjects.CheckName(r.Runner) != nil {
		return true
	}
	if r.DaemonNews != (codec.DaemonNews{}) {
		return !codec.IsNoticeID(r.JobID) || r.NoticeID != r.JobID || !codec.IsDaemonID(r.DaemonID) || r.Sender != nil || r.Structured != nil
	}
	if s := r.Sender; s != nil {
		return !codec.IsMessageID(r.JobID) || s.From != p.Runner && p.Runner != p.Owner && !codec.IsJobID(s.From)
	}
	return !codec.IsJobID(r.JobID) || r.Structured != nil && r.Structured.Data != "" && !json.Valid([]byte(r.Structured.Data))
}

func (p *parcel) find(jobID string) int {
	return slices.IndexFunc(p.Results, func(r codec.Result) bool { return r.JobID == jobID })
}
