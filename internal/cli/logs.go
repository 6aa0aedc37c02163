package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

type logsFlags struct {
	codec.JobRef
	Follow bool   `json:"follow" help:"go on until the job ends"`
	Lines  *int   `json:"lines" help:"start with only this many of the last lines"`
	Head   *int   `json:"head" help:"print only this many of the first lines, and return"`
	Grep   string `json:"grep" help:"print only the lines that match this regular expression"`
}

func (j jobCommands) logs(ctx context.Context, f *logsFlags) (err error) {
	if f.Head != nil && f.Lines != nil {
		return codec.InvalidArgument.Errorf("head gives the first lines and lines the last; give one of them")
	}
	filter := &lineFilter{out: bufio.NewWriterSize(os.Stdout, 64<<10), last: f.Lines, left: f.Head}
	if filter.pattern, err = codec.Pattern("grep", f.Grep); err != nil {
		return err
	}
	return j.conn.withClient(ctx, access{readOnly: true}, func(c *client.Client) error {
		offset, err := c.Logs(ctx, f.JobID, 0, false, filter.write)
		if err == nil && f.Follow {
			if err = filter.release(); err == nil {
				_, err = c.Logs(ctx, f.JobID, offset, true, filter.write)
			}
		}
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		filter.take(filter.partial)
		return filter.release()
	})
}

var errEnough = errors.New("all the lines that were asked for have been printed")

// lineFilter passes on the chosen lines of a stream, byte for byte.
type lineFilter struct {
	out     *bufio.Writer
	pattern *regexp.Regexp
	last    *int // until release, keep only this many of the last lines, and print none
	left    *int // how many more to pass on
	held    [][]byte
	partial []byte
}

func (f *lineFilter) write(data []byte, missed int64) error {
	const longestLine = 16 << 20
	if missed > 0 {
		f.take(f.partial) // what follows the gap is not the rest of this line
		f.partial = nil
		_ = f.out.Flush() // the next one reports a failure
		fmt.Fprintf(os.Stderr, "jobcar: %d bytes of output were discarded here\n", missed)
	}
	if f.pattern == nil && f.last == nil && f.left == nil {
		_, _ = f.out.Write(f.partial) // Flush reports a failure
		_, _ = f.out.Write(data)
		f.partial = nil
		return f.out.Flush()
	}
	for line := range bytes.Lines(data) {
		if f.partial != nil {
			line = append(f.partial, line...)
			f.partial = nil
		}
		if line[len(line)-1] == '\n' || len(line) > longestLine {
			f.take(line)
		} else {
			f.partial = line[:len(line):len(line)]
		}
	}
	if err := f.out.Flush(); err != nil || !f.full() {
		return err
	}
	return errEnough
}

func (f *lineFilter) full() bool { return f.left != nil && *f.left == 0 }

// matches also looks at the visible text, which colours may break up.
func (f *lineFilter) matches(line []byte) bool {
	line = bytes.TrimRight(line, "\r\n")
	return f.pattern == nil || f.pattern.Match(line) || bytes.IndexByte(line, '\x1b') >= 0 && f.pattern.MatchString(screen.Render(line))
}

func (f *lineFilter) take(line []byte) {
	switch {
	case len(line) == 0, f.full(), !f.matches(line):
	case f.last == nil:
		_, _ = f.out.Write(line) // Flush reports a failure
		if f.left != nil {
			*f.left--
		}
	default:
		f.held = append(f.held, line)
		f.held = f.held[max(0, len(f.held)-*f.last):]
	}
}

// release prints the lines held back, and from then on holds none.
func (f *lineFilter) release() error {
	_, _ = f.out.Write(bytes.Join(f.held, nil))
	f.held = nil
	f.last = nil
	return f.out.Flush()
}
