package runner

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
)

// checkMasking refuses a job with secrets if the keeper would store them unmasked.
func checkMasking(link *keeper.Link, rec *job.Record) error {
	if rec.HasSecrets() && !link.Masks {
		return codec.InvalidArgument.Errorf("secret: this session's keeper is of an older jobcar, which cannot mask secrets; " +
			"once its jobs have ended, `jobcar down` lets a new one start")
	}
	return nil
}

// UpdateTranscript brings the masked copy of a running job's transcript up to date.
// It does nothing for a job without secrets.
func (r *Runner) UpdateTranscript(ctx context.Context, rec job.Record) error {
	if !rec.HasSecrets() || rec.Ended() {
		return nil
	}
	link, err := r.awaitKeeper(ctx)
	if err != nil || !link.Masks {
		return err
	}
	return link.MaskTranscript(ctx, rec.ID)
}
