package sidecar

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// claimCall is a request under way that can be offered results.
type claimCall struct{ cancel context.CancelFunc }

// present does what a request means for its holder. The function that it returns
// does the rest, once the reply is known; that is nil after an error.
func (r *request) present(ctx context.Context, params any) (context.Context, func(reply any)) {
	if r.session != nil {
		switch p := params.(type) {
		case *protocol.HoldParams:
			r.keep(p.Holder, !p.Release)
		case *codec.AckParams:
			if p.Release != "" {
				return ctx, func(reply any) { r.keep(p.Release, reply == nil) }
			}
		case interface{ Claimed() *codec.Claim }:
			if holder := p.Claimed().Holder; holder != "" {
				inbox, _ := params.(*codec.InboxParams)
				return r.claim(ctx, holder, inbox)
			}
		}
	}
	return ctx, func(any) {}
}

func (r *request) claim(ctx context.Context, holder string, inbox *codec.InboxParams) (context.Context, func(any)) {
	ctx, cancel := context.WithCancel(ctx)
	call := &claimCall{cancel}
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if repeated := s.claims[holder]; repeated != nil {
		repeated.cancel()
	}
	s.claims[holder] = call
	s.inbox.Hold(holder)
	r.socket.note(holder, true, inbox == nil)
	return ctx, func(reply any) {
		defer cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.claims[holder] != call { // released, or asked again
			return
		}
		delete(s.claims, holder)
		offer, _ := reply.(interface{ Delivery() string })
		offered := offer != nil && offer.Delivery() != ""
		r.setPresent(holder, offered || codec.OrZero(inbox).Following != 0, offered)
	}
}

// keep renews a holder's presence, or ends it along with its call.
func (r *request) keep(holder string, present bool) {
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if call := s.claims[holder]; call != nil {
		if present {
			return
		}
		call.cancel()
		delete(s.claims, holder)
	}
	r.setPresent(holder, present, present)
}

func (r *request) setPresent(holder string, present, finishing bool) {
	r.socket.note(holder, present, finishing)
	switch {
	case !present:
		r.session.inbox.Release(holder)
	case r.socket != nil:
		r.session.inbox.Hold(holder)
	default:
		r.session.inbox.Lease(holder, protocol.HolderLease)
	}
}
