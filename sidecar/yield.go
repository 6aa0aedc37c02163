package sidecar

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/structured"
)

func (s *Sidecar) yield(ctx context.Context, r *request, p *codec.YieldParams) (*codec.YieldReply, error) {
	y := runner.Yield{Epoch: r.session.inbox.Epoch(), State: codec.Held}
	if p.Data != "" {
		data, err := structured.Parse(codec.DecodeText([]byte(p.Data)), s.cfg.Settings.MaxDepth)
		if y.Data = codec.RawJSON(data); err != nil {
			return nil, codec.InvalidArgument.Errorf("data: %v", err)
		}
	}
	// Locked from before the count, or a result delivered in between would leave
	// this yield held where it has been superseded.
	r.session.yielding.Lock()
	defer r.session.yielding.Unlock()
	state := s.state(ctx, r)
	if state.Quiescent {
		y.State = codec.Final
	}
	err := s.runner.SetYield(r.owner, y)
	if r.session.yield = y; err != nil {
		r.session.yield = runner.Yield{}
	}
	return &codec.YieldReply{State: y.State, Running: state.Running, Pending: state.Pending}, err
}

// Delivering supersedes the session's yield: it was made without this result.
func (h hooks) Delivering() {
	h.session.yielding.Lock()
	defer h.session.yielding.Unlock()
	if y := &h.session.yield; y.State == codec.Final || y.State == codec.Held {
		y.State, y.Data = codec.Superseded, ""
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
