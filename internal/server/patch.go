package server

import (
	"context"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/job"
)

// patch returns a piece of a job's patch.
func (a *readAPI) patch(ctx context.Context, rec job.Record, result codec.Result, p pointer, page pager) (*codec.Text, error) {
	switch {
	case p.rest != "" && p.rest != notice.OriginalsSuffix:
		return nil, codec.InvalidArgument.Errorf("uri: cannot read %.64q; nothing comes after the id of a patch", p.rest)
	case result.Patch == nil:
		return nil, errNoPatch(result)
	case p.rest == notice.OriginalsSuffix:
		return a.files.page(ctx, rec, a.files.of(rec).PatchOriginals(), page, true)
	}
	piece, err := a.files.page(ctx, rec, a.files.of(rec).Patch(), page, false)
	if err == nil && !utf8.ValidString(piece.Content) { // JSON would replace those bytes
		piece.Data = []byte(piece.Content)
		piece.Content = ""
	}
	return piece, err
}

func errNoPatch(result codec.Result) error {
	if result.Omitted != "" {
		return codec.NotFound.Errorf("job %s has no patch; not kept: %s", result.JobID, result.Omitted)
	}
	return codec.NotFound.Errorf("job %s has no patch: it changed nothing, or was not started with --worktree", result.JobID)
}
