package client

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/worktree"
)

// ConflictError is the error of an Apply that changed nothing, because of these files.
// As a *codec.Error its code is invalid_argument.
type ConflictError struct {
	JobID string
	Files []string // from the top of the working tree
}

func (e *ConflictError) Error() string {
	quoted := make([]string, len(e.Files))
	for i, name := range e.Files {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	return fmt.Sprintf("nothing was changed, because the patch conflicts with the tree in %s; `jobcar read %s%s` shows the patch",
		strings.Join(quoted, ", "), notice.PatchScheme, e.JobID)
}

// Unwrap returns the error as a *codec.Error.
func (e *ConflictError) Unwrap() error {
	return &codec.Error{Code: codec.InvalidArgument, Message: e.Error()}
}

// Apply merges the patch of a job that was started with Worktree into the working tree
// that dir is in, on this machine. It stages and commits nothing, and consumes nothing.
// On a conflict it changes nothing, and returns a *ConflictError.
func (c *Client) Apply(ctx context.Context, jobID, dir string) (*codec.ApplyReply, error) {
	if !ids.IsJob(jobID) { // it is an agent id
		job, err := c.Get(ctx, jobID)
		if err != nil {
			return nil, err
		}
		jobID = job.ID
	}
	patch, err := c.download(ctx, notice.PatchScheme+jobID)
	if err != nil {
		return nil, err
	}
	defer func() { _ = patch.Close() }()
	originals, err := c.download(ctx, notice.PatchScheme+jobID+notice.OriginalsSuffix)
	if err != nil {
		return nil, err
	}
	defer func() { _ = originals.Close() }()
	applied, err := worktree.Apply(ctx, dir, patch, originals)
	if err != nil {
		return nil, codec.AsError(err)
	}
	if len(applied.Conflicts) > 0 {
		return nil, &ConflictError{JobID: jobID, Files: applied.Conflicts}
	}
	return &codec.ApplyReply{JobID: jobID, Files: append([]string{}, applied.Changed...)}, nil
}

// download returns a temporary file, which has no name, with what a pointer refers to.
func (c *Client) download(ctx context.Context, uri string) (*os.File, error) {
	file, err := os.CreateTemp("", "jobcar-")
	if err != nil {
		return nil, err
	}
	err = os.Remove(file.Name())
	if err == nil {
		err = c.Read(ctx, uri, file)
	}
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
