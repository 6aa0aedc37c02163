package control

import (
	"context"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
)

// This file has what a group needs of a Starter, besides Start.

// Check returns the error that Start would, as far as that can be known without starting
// the job. It does not ask another runner, and does not look at the room in a queue.
func (s *Starter) Check(ctx context.Context, req Request) error {
	if err := s.RouteAgent(&req); err != nil {
		return err
	}
	runsHere := req.Pool == "" && s.runnerOf(&req) == s.name
	if req.Source == FromSocket && runsHere && s.wrapperFor(&req) == "" {
		if err := s.cfg.Runner.CheckCaller(ctx, req.Caller); err != nil {
			return err
		}
	}
	req.Group = "" // so that it is held to every limit
	for _, check := range []func(*Request) error{s.checkAdmission, s.checkPayload, s.checkNesting, s.checkAgentID} {
		if err := check(&req); err != nil {
			return err
		}
	}
	if _, _, err := s.cfg.Deferred.Dependencies(req.From, req.After); err != nil {
		return err
	}
	for _, attachment := range req.Attached {
		if limit := s.cfg.Settings.MaxStored; !runsHere && attachment.Size > int64(limit) {
			return OverLimit("the job's input", int(attachment.Size), limit, "max_stored")
		}
	}
	if err := s.cfg.Table.CheckAgentID(req.From.Owner, req.Epoch, req.AgentID); err != nil || !runsHere {
		return err
	}
	_, _, err := s.localInput(&req, s.newRecord(&req, nil))
	return err
}

// Snapshot records the working tree that req asks for, and returns it as the attachments for
// all of the given jobs. The caller removes their uploads, and calls release once the jobs
// have their records, or after an error.
func (s *Starter) Snapshot(ctx context.Context, req Request, jobIDs []string) (attached map[string]protocol.Attachment, release func(), err error) {
	req.Attached = nil
	err = s.attachSnapshot(ctx, &req, req.Pool == "" && s.runnerOf(&req) == s.name, jobIDs...)
	return req.Attached, req.release, err
}

// RestoreInput writes again what the runner keeps of a job that was started with InputSaved.
func (s *Starter) RestoreInput(req Request, rec job.Record) error {
	if err := s.readSchema(&req); err != nil {
		return err
	}
	if rec.Wrapped() {
		req.Caller = withoutState(req.Caller)
	}
	inherited := s.cfg.Environment.inherited(&rec, &req.StartParams, req.Caller)
	return s.cfg.Runner.RestoreInput(rec, runner.Input{Inherited: inherited, Stdin: req.StdinFile, Schema: string(req.Schema)})
}
