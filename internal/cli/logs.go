package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

type logsFlags struct {
	codec.JobRef
	Follow bool   `json:"follow" help:"go on until the job ends"`
	Lines  *int   `json:"lines" help:"start with only this many of the last lines"`
	Grep   string `json:"grep" help:"print only the lines that match this regular expression"`
}

func (a *app) logs(ctx context.Context, f *logsFlags) error {
	filter := &lineFilter{out: bufio.NewWriterSize(os.Stdout, 64<<10), last: f.Lines}
	if f.Grep != "" {
		var err error
		if filter.pattern, err = regexp.Compile(f.Grep); err != nil {
			return codec.InvalidArgument.Errorf("grep: %v", err)
		}
	}
	return a.withClient(ctx, func(c *client.Client) error {
		offset, err := c.Logs(ctx, f.JobID, 0, false, filter.write)
		if err == nil && f.Follow {
			if err = filter.release(); err == nil {
				_, err = c.Logs(ctx, f.JobID, offset, true, filter.write)
			}
		}
		if err != nil {
			return err
		}
		filter.take(filter.partial)
		return filter.release()
	})
}

// lineFilter passes on the chosen lines of a stream, byte for byte.
type lineFilter struct {
	out     *bufio.Writer
	pattern *regexp.Regexp
	last    *int // until release, hold back all but this many
	held    [][]byte
	partial []byte
}

func (f *lineFilter) write(data []byte, missed int64) error {
	const longestLine = 16 << 20
	if missed > 0 {
		fmt.Fprintf(os.Stderr, "jobcar: %d bytes of output were discarded here\n", missed)
	}
	if f.pattern == nil && f.last == nil {
		_, _ = f.out.Write(f.partial) // Flush reports a failure
		_, _ = f.out.Write(data)
		f.partial = nil
		return f.out.Flush()
	}
	for line := range bytes.Lines(data) {
		if f.partial != nil {
			line, f.partial = append(f.partial, line...), nil
		}
		if line[len(line)-1] == '\n' || len(line) > longestLine {
			f.take(line)
		} else {
			f.partial = line[:len(line):len(line)]
		}
	}
	return f.out.Flush()
}

func (f *lineFilter) take(line []byte) {
	switch {
	case len(line) == 0, f.pattern != nil && !f.pattern.Match(bytes.TrimRight(line, "\r\n")):
	case f.last == nil:
		_, _ = f.out.Write(line) // Flush reports a failure
	default:
		f.held = append(f.held, line)
		f.held = f.held[max(0, len(f.held)-*f.last):]
	}
}

// release prints the lines held back, and from then on holds none.
func (f *lineFilter) release() error {
	_, _ = f.out.Write(bytes.Join(f.held, nil))
	f.held, f.last = nil, nil
	return f.out.Flush()
}
