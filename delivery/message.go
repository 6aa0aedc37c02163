package delivery

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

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

// resultMessage is a message of the result stream. It holds the results that one
// runner had ready for one epoch of one owner. The batches that callers get are
// grouped separately, by the owner.
type resultMessage struct {
	Version int            `json:"v"`
	Owner   string         `json:"owner"`
	Epoch   uint64         `json:"epoch"`
	Runner  string         `json:"runner"`
	Results []codec.Result `json:"results"`
	// Offers are inline offers (see inline.go), and Sidecar is the instance that made them.
	Offers  []event `json:"offers,omitempty"`
	Sidecar string  `json:"tenant,omitempty"`
	// AfterEvents says that one of the results follows events of its job, in earlier messages.
	AfterEvents bool `json:"after_events,omitempty"`

	ownerAddress string
	bytes        int // an estimate of the encoded Results
}

func newResultMessage(ownerAddress string, epoch uint64, runner string) *resultMessage {
	return &resultMessage{Version: formatVersion, Owner: subjects.Name(ownerAddress), Epoch: epoch, Runner: runner, ownerAddress: ownerAddress}
}

// add appends r and reports true, unless that would take the message over maxBody.
// The first result is always added, since the bus can store it in pieces.
func (m *resultMessage) add(r codec.Result, maxBody int) bool {
	const (
		smallFields = 1024 // an allowance for those of a result, its structured output, or an image
		envelope    = 3072 // and for the message's own
	)
	structured := codec.OrZero(r.Structured)
	size := len(r.Result) + len(r.OutputTail) + len(r.Label) + len(r.Omitted) +
		len(structured.Data) + len(structured.Preview) + (2+2*len(r.Refused)+len(r.Images))*smallFields
	if r.Stored != nil {
		const perPart = 192 // with the longest name
		size += len(r.Stored.Inline) + len(r.Stored.Lacks) + (1+len(r.Stored.Parts))*perPart
	}
	launch := codec.OrZero(r.Launch)
	size += len(launch.Shell) + len(launch.WorkingDir) + len(launch.User)
	for _, file := range r.Files {
		size += file.EncodedSize()
	}
	limit := min(codec.MaxBatchBytes, maxBody) - envelope
	if len(m.Results) == codec.MaxBatchResults || (len(m.Results) > 0 && m.bytes+size > limit) {
		return false
	}
	// An owner that is too old to know events sets their whole message aside.
	if len(m.Results) > 0 && (m.Results[0].Event == nil) != (r.Event == nil) {
		return false
	}
	m.Results = append(m.Results, notice.InEpoch(r, m.Epoch))
	m.bytes += size
	return true
}

// find returns the index of a job's result, or -1.
func (m *resultMessage) find(jobID string) int {
	return slices.IndexFunc(m.Results, func(r codec.Result) bool { return r.JobID == jobID })
}

// publish stores the message on a subject of its own. The stream keeps one message
// for each subject, so a retried write leaves no duplicate.
func (m *resultMessage) publish(ctx context.Context, b *bus.Bus, keep time.Duration) (bus.Ref, error) {
	if m.Epoch == protocol.CurrentEpoch {
		info, err := ReadSessionInfo(ctx, b, m.ownerAddress)
		if err != nil {
			return bus.Ref{}, err
		}
		m.Epoch = max(info.Epoch, epoch.First)
		for i := range m.Results {
			m.Results[i].Epoch = m.Epoch
		}
	}
	header := nats.Header{subjects.EpochHeader: {strconv.FormatUint(m.Epoch, 10)}}
	trace := m.Results[0].Traceparent
	if trace != "" && !slices.ContainsFunc(m.Results, func(r codec.Result) bool { return r.Traceparent != trace }) {
		header.Set(subjects.TraceHeader, trace)
	}
	subject := subjects.Result(m.ownerAddress, m.Epoch, m.Runner, ids.RandomToken())
	return b.Put(ctx, subjects.ResultStream, bus.Write{Subject: subject, Header: header, Body: marshal.Pack(m), Keep: keep, FailIfFull: true})
}

// readResultMessage returns the message on subject, or an empty one if it has gone.
func readResultMessage(ctx context.Context, b *bus.Bus, subject string) (*resultMessage, error) {
	stored, err := b.Last(ctx, subjects.ResultStream, subject)
	if !stored.Genuine() {
		return &resultMessage{}, err
	}
	return decodeResultMessage(stored)
}

// decodeResultMessage refuses a message whose body disagrees with its subject. The
// server's permissions check only the subject.
func decodeResultMessage(stored *bus.Stored) (*resultMessage, error) {
	origin := subjects.OriginOf(stored.Subject)
	m := &resultMessage{ownerAddress: origin.Owner}
	if err := marshal.UnpackVersioned("a batch in "+stored.Subject, formatVersion, stored.Data, m); err != nil {
		return nil, err
	}
	switch {
	case stored.Subject != subjects.Result(origin.Owner, m.Epoch, m.Runner, origin.Key),
		m.Owner != subjects.Name(origin.Owner),
		!isValidAddress(origin.Owner),
		len(m.Offers) > 0 && m.Runner != subjects.Host(origin.Owner), // only the owner's sidecar makes offers
		len(m.Results) > codec.MaxBatchResults,
		slices.ContainsFunc(m.Results, isMalformed):
		return nil, codec.Internal.Errorf("a batch in %s does not match its subject, or is malformed", stored.Subject)
	}
	for i := range m.Results {
		upgradeResult(&m.Results[i])
	}
	return m, nil
}

// upgradeResult gives a result that release 1 has stored an empty list of files, which it lacks.
func upgradeResult(r *codec.Result) {
	if r.Files == nil {
		r.Files = []codec.File{}
	}
}

// isMalformed reports whether r holds something that no sidecar would have put there.
func isMalformed(r codec.Result) bool {
	switch {
	case r.Runner != "" && subjects.CheckName(r.Runner) != nil:
		return true
	case r.Traceparent != "" && !ids.IsTraceparent(r.Traceparent):
		return true
	case r.Event != nil:
		return !ids.IsEvent(r.JobID) || !ids.IsJob(r.Event.JobID) || r.Sender != nil || r.Structured != nil || len(r.Images) > 0 ||
			r.DaemonNotice != codec.DaemonNotice{} || utf8.RuneCountInString(r.Result) > codec.MaxEventChars
	case r.DaemonNotice != codec.DaemonNotice{}:
		return !ids.IsNotice(r.JobID) || r.NoticeID != r.JobID || !ids.IsDaemon(r.DaemonID) || r.Sender != nil || r.Structured != nil
	case r.Sender != nil:
		return !ids.IsMessage(r.JobID) || subjects.CheckName(r.Sender.From) != nil
	case !ids.IsJob(r.JobID):
		return true
	}
	return r.Structured != nil && r.Structured.Data != "" && !json.Valid([]byte(r.Structured.Data))
}

// scanCopies visits each of owner's messages that holds the job's result.
func scanCopies(ctx context.Context, b *bus.Bus, owner, jobID string, visit func(*bus.Stored, *resultMessage) error) error {
	return b.Scan(ctx, subjects.ResultStream, subjects.Results(owner), 0, func(stored *bus.Stored) error {
		if !bytes.Contains(stored.Data, []byte(jobID)) { // much cheaper than decoding
			return nil
		}
		if m, err := decodeResultMessage(stored); err == nil && m.find(jobID) >= 0 {
			return visit(stored, m)
		}
		return nil
	})
}
