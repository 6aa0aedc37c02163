package background

import (
	"context"
	"io"
)

// Reader returns a reader of source that fails once ctx has ended, so that a long copy can be stopped.
func Reader(ctx context.Context, source io.Reader) io.Reader { return &stoppable{ctx, source} }

type stoppable struct {
	ctx    context.Context
	source io.Reader
}

func (s *stoppable) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	return s.source.Read(p)
}
