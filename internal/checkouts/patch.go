package checkouts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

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
	refused, err := changes.Refused(ctx)
	if err != nil {
		return nil, err
	}
	noteRefused(ended.Kept, refused)
	summary, err := changes.Summary(ctx)
	if summary == nil {
		return nil, err
	}
	if err := s.keep(ctx, ended.Kept, ended.Files.Patch(), changes.WritePatch); err != nil {
		return nil, err
	}
	return summary, s.keep(ctx, ended.Kept, ended.Files.PatchOriginals(), changes.WriteOriginals)
}

// noteRefused tells the owner of the files that are not in the patch.
func noteRefused(kept *artifact.Artifacts, names []string) {
	const maxNamed = 5
	switch {
	case len(names) > maxNamed:
		kept.Note("its patch lacks %d files whose names git refuses, such as %.200q", len(names), names[:maxNamed])
	case len(names) > 0:
		kept.Note("its patch lacks the files whose names git refuses: %.200q", names)
	}
}

// keep stores what write writes, within what is left of max_artifacts.
func (s *Service) keep(ctx context.Context, kept *artifact.Artifacts, path string, write func(context.Context, io.Writer) error) error {
	from, to := io.Pipe()
	written := make(chan error, 1)
	go func() { written <- errors.Join(write(ctx, to), to.Close()) }()
	limit := s.Settings.MaxArtifacts
	stored := kept.KeepFrom(path, io.LimitReader(from, int64(limit)-kept.Bytes+1))
	_ = from.Close() // ends git, if it has more to write
	err := <-written
	switch {
	case !stored:
		return errors.New("it could not be stored")
	case kept.Bytes > int64(limit):
		return fmt.Errorf("it is over the limit of %s (max_artifacts)", limit)
	}
	return err
}
