package control

import (
	"context"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/inputs"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/worktree"
)

// needsSnapshot reports whether a start asks for a checkout, and has yet to be given the
// tree. A job that resumes an agent continues in the earlier job's checkout.
func (r *Request) needsSnapshot() bool {
	_, has := r.Attached[protocol.DifferenceAttachment]
	return r.Worktree && r.Resume == "" && !has
}

// checkWorktree refuses to read a working tree for a caller that could not read it itself.
func (s *Starter) checkWorktree(req *Request) error {
	if !req.needsSnapshot() {
		return nil
	}
	parent := req.From.OwnJob(s.cfg.Table)
	switch {
	case req.Function != nil:
		return codec.InvalidArgument.Errorf("a function has no worktree")
	case req.From.Session == nil || req.Source == FromPool:
		return codec.InvalidArgument.Errorf("worktree: send the start to your own session's sidecar, with on or pool; that one reads the repository")
	case (len(req.Caller.Confinement()) > 0 && len(req.Caller.CheckedTrees) == 0) || parent.Confined() || s.wrapperFor(req) != "":
		return codec.PermissionDenied.Errorf("worktree is not available to a caller in a sandbox or under --wrap, because the repository would be read outside it")
	}
	return nil
}

// attachSnapshot adds the caller's working tree to a start that needs it, and keeps it
// for as long as any of the given jobs.
func (s *Starter) attachSnapshot(ctx context.Context, req *Request, runsHere bool, jobIDs ...string) error {
	if !req.needsSnapshot() {
		return nil
	}
	dir, err := s.cfg.Environment.workingDir(req.WorkingDir, req.Caller)
	if err != nil {
		return err
	}
	source := worktree.Source{Owner: req.From.Owner, Dir: dir, Env: os.Environ()}
	if req.Caller != nil {
		source.Env = strings.Split(req.Caller.Env, "\x00")
		source.Checked = req.Caller.CheckedTrees
	}
	snapshot, err := s.cfg.Checkouts.Snapshot(ctx, source)
	if err != nil {
		return err
	}
	req.releases = append(req.releases, snapshot.Close)
	if err := snapshot.Base.KeepFor(jobIDs...); err != nil {
		return err
	}
	if !runsHere {
		place := inputs.Place(s.cfg.Sessions.Address(req.From.Owner), req.On, req.Pool)
		stored, release, err := s.cfg.Checkouts.StoreBase(ctx, snapshot.Base, place)
		if err != nil {
			return err
		}
		req.releases = append(req.releases, release)
		req.Attach(protocol.BaseAttachment, protocol.Attachment{Stored: &stored})
	}
	req.WorkingDir = "" // the snapshot says where in the checkout the job starts
	difference, size := snapshot.Difference()
	return s.cfg.Attachments.Add(ctx, req, protocol.DifferenceAttachment, difference, size)
}
