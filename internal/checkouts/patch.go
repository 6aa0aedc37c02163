package checkouts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/worktree"
)

// Collect keeps the patch of a job that ran in a checkout, however the job ended.
func (s *Service) Collect(ctx context.Context, ended *runner.Ended) {
	if !ended.Record.Worktree {
		return
	}
	ended.Kept.HasScratch = true
	if !ended.Launched {
		return
	}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	keptBefore := ended.Kept.Bytes
	patch, err := s.keepPatch(ctx, ended)
	if err != nil {
		ended.Kept.Note("its patch is missing: %v", err)
		ended.Kept.Bytes = keptBefore
		_ = os.Remove(ended.Files.Patch()) // nothing points to them, and they go with the job at the latest
		_ = os.Remove(ended.Files.PatchOriginals())
		return
	}
	ended.Text.Patch = patch
	if boot, err := os.ReadFile(bootFile(checkoutOf(&ended.Record, ended.Files))); err != nil || string(boot) != thisBoot() {
		ended.Kept.Note("the machine restarted before its patch was made, so that may lack changes, or show files cut short")
	}
}

// bootFile holds thisBoot as of the job's launch. A checkout is never synced, so a power cut can damage it.
func bootFile(checkout worktree.Checkout) string { return filepath.Join(checkout.State, "boot") }

// thisBoot changes when the system restarts, as its first process does.
func thisBoot() string { return proc.Identify(1).Start }

func (s *Service) keepPatch(ctx context.Context, ended *runner.Ended) (*codec.Patch, error) {
	changes, err := checkoutOf(&ended.Record, ended.Files).Diff(ctx)
	if err != nil {
		return nil, err
	}
	defer changes.Close()
	if changes.IsEmpty() {
		return nil, noteRefused(ctx, ended.Kept, changes)
	}
	// Git works on all of these at once. They are stored in turn, since they share a limit.
	patch := startOutput(ctx, changes.WritePatch)
	defer patch.stop()
	originals := startOutput(ctx, changes.WriteOriginals)
	defer originals.stop()
	var summary *codec.Patch
	var counting errgroup.Group
	counting.Go(func() (err error) {
		summary, err = changes.Summary(ctx)
		return err
	})
	err = noteRefused(ctx, ended.Kept, changes)
	if err := cmp.Or(err, counting.Wait()); err != nil {
		return nil, err
	}
	if err := s.keep(ended.Kept, ended.Files.Patch(), patch); err != nil {
		return nil, err
	}
	return summary, s.keep(ended.Kept, ended.Files.PatchOriginals(), originals)
}

// noteRefused tells the owner of the files that are not in the patch.
func noteRefused(ctx context.Context, kept *artifact.Artifacts, changes *worktree.Changes) error {
	const maxNamed = 5
	names, err := changes.Refused(ctx)
	switch {
	case len(names) > maxNamed:
		kept.Note("its patch lacks %d files whose names git refuses, such as %.200q", len(names), names[:maxNamed])
	case len(names) > 0:
		kept.Note("its patch lacks the files whose names git refuses: %.200q", names)
	}
	return err
}

// output is what a function writes in the background. The function waits until that is read.
type output struct {
	*io.PipeReader
	cancel  context.CancelFunc
	writing errgroup.Group
}

func startOutput(ctx context.Context, write func(context.Context, io.Writer) error) *output {
	ctx, cancel := context.WithCancel(ctx)
	from, to := io.Pipe()
	o := &output{PipeReader: from, cancel: cancel}
	o.writing.Go(func() error { return errors.Join(write(ctx, to), to.Close()) })
	return o
}

// finish stops reading, which ends git if it has more to write, and returns the function's error.
func (o *output) finish() error {
	_ = o.Close()
	return o.writing.Wait()
}

// stop ends the function, if it still runs, and waits for it.
func (o *output) stop() {
	o.cancel()
	_ = o.finish() // either it was reported, or the output is not wanted
}

// keep stores an output, within what is left of max_artifacts.
func (s *Service) keep(kept *artifact.Artifacts, path string, from *output) error {
	limit := s.Settings.MaxArtifacts
	stored := kept.KeepFrom(path, io.LimitReader(from, int64(limit)-kept.Bytes+1))
	err := from.finish()
	switch {
	case !stored:
		return errors.New("it could not be stored")
	case kept.Bytes > int64(limit):
		return fmt.Errorf("it is over the limit of %s (max_artifacts)", limit)
	}
	return err
}
