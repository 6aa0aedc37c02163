package control

import (
	"cmp"
	"encoding/json"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/structured"
	"github.com/jobcar/jobcar/subjects"
)

// OverLimit returns the error for something that is larger than a setting allows.
func OverLimit(what string, size int, limit settings.Bytes, setting string) error {
	return codec.ResourceExhausted.Errorf("%s has %d bytes, over the limit of %s (%s)", what, size, limit, setting)
}

// checkAdmission refuses a job that this sidecar is not to take on.
func (s *Starter) checkAdmission(req *Request) error {
	if req.Source == FromPool {
		return nil
	}
	if owner := req.From.Session; owner != nil {
		if err := owner.Inbox.Full(); err != nil && req.Group == "" {
			return err
		}
		// A group was checked as a whole. Its own held results must not keep the rest of it from starting.
		if pending, _ := owner.Inbox.Backlog(); req.Group == "" && pending > int(s.cfg.Settings.MaxPending) {
			return codec.ResourceExhausted.Errorf("this session has %s of unconsumed results and dead letters, over the limit of %s (max_pending); "+
				"take them with `jobcar inbox`, or see `jobcar dead list`", settings.Bytes(pending), s.cfg.Settings.MaxPending)
		}
		return nil
	}
	// For a session that is served elsewhere, this sidecar only runs jobs itself.
	switch {
	case s.runnerOf(req) != s.name:
		return codec.InvalidArgument.Errorf("on: send the request to %s itself", req.On)
	case req.Pool != "":
		return codec.InvalidArgument.Errorf("pool: publish the job on %s", subjects.Pool(req.Pool, subjects.Host(req.From.Owner)))
	case s.cfg.Accepting.Err() != nil:
		return codec.Unavailable.Errorf("%s is draining, and takes no more jobs", s.name)
	}
	return nil
}

// checkPayload holds what a start brings to the limits. It first replaces an upload's
// name with its content.
func (s *Starter) checkPayload(req *Request) error {
	if req.StdinUpload != "" {
		data, err := s.cfg.Uploads.ReadStdin(req.From.Owner, req.StdinUpload)
		if err != nil {
			return err
		}
		req.StdinFile = data
		req.StdinUpload = ""
	}
	if err := cmp.Or(s.checkWorktree(req), s.cfg.Attachments.check(req)); err != nil {
		return err
	}
	limits := s.cfg.Settings
	commandSize := len(job.Script(req.Command, req.Args))
	switch {
	case commandSize > int(limits.MaxCommand):
		return OverLimit("the command with its args", commandSize, limits.MaxCommand, "max_command")
	case len(req.Description) > int(limits.MaxDescription):
		return OverLimit("the description", len(req.Description), limits.MaxDescription, "max_description")
	case len(req.StdinFile) > int(limits.MaxStdin):
		return OverLimit("stdin_file", len(req.StdinFile), limits.MaxStdin, "max_stdin")
	case req.Caller != nil && req.Source != FromSocket:
		return ErrCallerOnBus
	}
	return s.readSchema(req)
}

// readSchema refuses a schema that is not valid. One that is given as a string is replaced by its content.
func (s *Starter) readSchema(req *Request) error {
	if req.Schema == "" {
		return nil
	}
	var text string
	if json.Unmarshal([]byte(req.Schema), &text) == nil { // a file's content, in place of the object
		req.Schema = codec.RawJSON(text)
	}
	if _, err := structured.Compile([]byte(req.Schema), s.cfg.Settings.MaxDepth); err != nil {
		return codec.InvalidArgument.Errorf("schema: %.500v", err)
	}
	return nil
}

// checkNesting sets the depth of a job that one of this sidecar's jobs starts, and
// refuses one that is too deep, or whose parent has ended.
func (s *Starter) checkNesting(req *Request) error {
	parent := req.From.OwnJob(s.cfg.Table)
	if parent.Ended() {
		return session.Ended(req.From.Owner)
	}
	if parent.ID != "" {
		req.Depth = parent.Depth + 1
	}
	if limit := s.cfg.Settings.MaxNesting; req.Depth >= limit {
		return codec.ResourceExhausted.Errorf("jobs are nested %d deep, which is the limit (max_nesting)", limit)
	}
	return nil
}

// checkAgentID refuses an agent id that the conversation has used in another epoch, or on
// another runner. Within one epoch the job's own runner checks, since it can tell a repeat.
func (s *Starter) checkAgentID(req *Request) error {
	other, taken := s.cfg.Table.ByAgentID(req.From.Owner, req.From.Epochs(), req.AgentID)
	if !taken || other.ID == req.JobID || (other.Epoch == req.Epoch && other.Runner == s.runnerOf(req)) {
		return nil
	}
	return s.cfg.Table.CheckAgentID(req.From.Owner, other.Epoch, req.AgentID)
}
