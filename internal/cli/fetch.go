package cli

import (
	"bytes"
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

func (j jobCommands) fetch(ctx context.Context, p *codec.FetchParams) error {
	ctx, release := untilSignalled(ctx) // so that a file which is half written is removed
	defer release()
	return j.conn.withClient(ctx, access{readOnly: true}, func(c *client.Client) error {
		fetched, err := c.Fetch(ctx, *p)
		if err != nil {
			return err
		}
		return show(j.out, fetched, fetchedText)
	})
}

func fetchedText(f *codec.Fetched) string {
	var size int64
	for _, file := range f.Files {
		size += file.Size
	}
	text := fmt.Sprintf("wrote %s (%s) to %s", english.Plural(len(f.Files), "file", ""), humanize.IBytes(uint64(size)), screen.Line(f.To))
	if len(f.Files) == 0 {
		text = f.JobID + " has no files; a job leaves them in $JOBCAR_ARTIFACTS"
	}
	if f.Omitted != "" {
		text += "\nnot kept: " + screen.Line(f.Omitted)
	}
	return text
}

// terminalText collects what is to be shown on a terminal, and refuses what is not text.
type terminalText struct{ bytes.Buffer }

func (t *terminalText) Write(data []byte) (int, error) {
	if bytes.IndexByte(data, 0) >= 0 {
		return 0, codec.InvalidArgument.Errorf("that is not text; send it to a file")
	}
	return t.Buffer.Write(data)
}
