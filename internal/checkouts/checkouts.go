// Package checkouts gives a sidecar's jobs their checkouts, for `start --worktree`. The
// git work itself is package worktree's.
//
// On the owner's side, Snapshot records the caller's tree. On the runner's, a Service is the
// runner.Preparer that makes the checkout, and the runner.Collector that keeps the patch.
package checkouts

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/inputs"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/worktree"
)

// Service is safe for concurrent use. Its state is in Bases.
type Service struct {
	Bases    *worktree.Bases
	Stored   *retention.Stored
	Blobs    *blob.Store
	Sessions *session.Registry
	Settings *settings.Settings
}

// withTimeout bounds git's work on one tree. Git would wait for ever on a FIFO named .gitignore.
func (s *Service) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := s.Settings.MaxGitTime
	return context.WithTimeoutCause(ctx, limit, codec.ResourceExhausted.Errorf("git did not finish in %s (max_git_time)", limit))
}

// checkoutOf returns a job's checkout, which may be that of the job which it continues.
func checkoutOf(rec *job.Record, files home.Job) worktree.Checkout {
	earlier := codec.OrZero(rec.Agent).DirOf
	if earlier != "" {
		files = files.Session.Job(earlier)
	}
	confined := rec.Confined() || rec.Wrapped()
	if rec.KeepDir || earlier != "" {
		return worktree.Checkout{Dir: files.Scratch(home.KeptWorkDir), State: files.Scratch(home.KeptCheckoutState), Confined: confined}
	}
	return worktree.Checkout{Dir: files.Scratch(home.WorkDir), State: files.Scratch(home.CheckoutState), Confined: confined}
}

// Needs implements runner.Preparer.
func (s *Service) Needs(rec *job.Record) bool { return rec.Worktree }

// Prepare makes the job's checkout.
func (s *Service) Prepare(ctx context.Context, launch *runner.Launch) (err error) {
	rec := &launch.Record
	checkout := checkoutOf(rec, launch.Files)
	if codec.OrZero(rec.Agent).DirOf == "" {
		rec.Dir, err = s.create(ctx, rec, checkout, launch.Files.Attachment(protocol.DifferenceAttachment))
	} else {
		ctx, cancel := s.withTimeout(ctx)
		defer cancel()
		rec.Dir, err = checkout.Reuse(ctx)
	}
	if err == nil {
		err = os.WriteFile(bootFile(checkout), []byte(thisBoot()), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot make its checkout: %w", err)
	}
	env := strings.Split(launch.Inherited.Env, "\x00")
	if rec.Confined() {
		env = append(env, artifact.CheckoutVariable+"="+checkout.Dir)
	}
	launch.Inherited.Env = strings.Join(worktree.WithoutLocation(env), "\x00")
	return nil
}

func (s *Service) create(ctx context.Context, rec *job.Record, checkout worktree.Checkout, differenceFile string) (startDir string, err error) {
	difference, err := os.Open(differenceFile)
	if err != nil {
		return "", err
	}
	defer func() { _ = difference.Close() }()
	manifest, err := worktree.ReadManifest(difference)
	if err != nil {
		return "", err
	}
	owner := cmp.Or(rec.Starter, rec.Owner) // an adopted job's inputs are still its first owner's
	base, err := s.Bases.Get(ctx, owner, manifest, func(pack io.Writer) error {
		place := inputs.Place(s.Sessions.Address(owner), rec.Runner, rec.Pool)
		return s.fetchBase(ctx, place, rec.Attached[protocol.BaseAttachment].Stored, pack)
	})
	if err != nil {
		return "", err
	}
	defer base.Release()
	if err := base.KeepFor(rec.ID); err != nil {
		return "", err
	}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return checkout.Create(ctx, base, manifest, difference)
}

func (s *Service) fetchBase(ctx context.Context, place blob.Place, stored *codec.Body, to io.Writer) error {
	if stored == nil {
		return codec.NotFound.Errorf("the base of its snapshot is no longer here")
	}
	pack, err := s.Blobs.Open(ctx, place, *stored)
	if err != nil {
		return err
	}
	defer func() { _ = pack.Close() }()
	_, err = io.Copy(to, pack)
	return err
}
