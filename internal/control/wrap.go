package control

import (
	"cmp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
)

// wrapperFor returns the command that a start is to run under here, or "". That is so
// for one from the bus, and for one by a job that is itself under a wrapper.
func (s *Starter) wrapperFor(req *Request) string {
	if req.Function != nil {
		return ""
	}
	parent := req.From.OwnJob(s.cfg.Table)
	if req.Source == FromBus || req.Source == FromPool || parent.Wrapped() {
		return cmp.Or(s.cfg.Settings.Wrap, parent.Wrap)
	}
	return ""
}

// restartWrapper is wrapperFor for a daemon that has ended, and is started again.
func (s *Starter) restartWrapper(rec job.Record, source Source) string {
	if source == FromBus || rec.Wrapped() {
		return cmp.Or(s.cfg.Settings.Wrap, rec.Wrap)
	}
	return ""
}

// setWrapper records that a job runs under a wrapper, unless that is "". It refuses
// variables that could not be set in there.
func setWrapper(spec *job.Spec, wrapper string, p *codec.StartParams, caller *protocol.Caller) error {
	if wrapper == "" {
		return nil
	}
	for name := range p.Variables() {
		if !protocol.IsShellVariable(name) {
			return codec.InvalidArgument.Errorf("env: under this runner's wrapper a name must be one that a shell can export, and %.64q is not", name)
		}
	}
	spec.Wrap = wrapper
	spec.WrapToken = ids.RandomToken()
	spec.HasEnv = len(p.Variables()) > 0 || caller != nil
	return nil
}

// withoutState returns a caller without its priority, limits and groups. Those are set
// outside a wrapper, where a wrapped caller has no say.
func withoutState(caller *protocol.Caller) *protocol.Caller {
	if caller == nil {
		return nil
	}
	plain := *caller
	plain.State = nil
	return &plain
}
