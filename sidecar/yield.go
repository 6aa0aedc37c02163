package sidecar

import (
	"cmp"
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/structured"
)

func (s *Sidecar) yield(ctx context.Context, r *request, p *codec.YieldParams) (*codec.YieldReply, error) {
	y := runner.Yield{Epoch: r.session.inbox.Epoch()}
	if p.Data != "" {
		data, err := structured.Parse(marshal.DecodeText([]byte(p.Data)), s.cfg.Settings.MaxDepth)
		if err != nil {
			return nil, codec.InvalidArgument.Errorf("data: %v", err)
		}
		y.Data = codec.RawJSON(structured.UnquoteFence(data, s.cfg.Settings.MaxDepth))
	}
	for {
		deliveries := r.session.deliveries.Load()
		state := s.state(ctx, r)
		y.State = codec.Held
		if state.Quiescent {
			y.State = codec.Final
		}
		if kept, err := s.keepYield(r.session, y, deliveries); kept || ctx.Err() != nil {
			return &codec.YieldReply{State: y.State, Running: state.Running, Pending: state.Pending}, cmp.Or(err, ctx.Err())
		}
	}
}

// keepYield reports false if a result has moved since the session was counted,
// because nothing would then supersede a yield that was made without it.
func (s *Sidecar) keepYield(of *session, y runner.Yield, deliveries uint64) (bool, error) {
	of.yielding.Lock()
	defer of.yielding.Unlock()
	if of.deliveries.Load() != deliveries {
		return false, nil
	}
	err := s.runner.SetYield(of.name, y)
	of.yield = y
	if err != nil {
		of.yield = runner.Yield{}
	}
	return true, err
}

// Delivering supersedes the session's yield: it was made without this result.
func (h hooks) Delivering() {
	h.session.yielding.Lock()
	defer h.session.yielding.Unlock()
	h.session.deliveries.Add(1)
	if y := &h.session.yield; y.State == codec.Final || y.State == codec.Held {
		y.State = codec.Superseded
		y.Data = ""
		if err := h.runner.SetYield(h.session.name, *y); err != nil {
			h.log.Warn("a superseded yield was dropped", "error", err)
		}
	}
}

// lastYield returns the state of the current epoch's latest yield, or nil.
func (s *session) lastYield() *codec.YieldState {
	s.yielding.Lock()
	defer s.yielding.Unlock()
	if s.yield.Epoch != s.inbox.Epoch() {
		return nil
	}
	return new(s.yield.State)
}
