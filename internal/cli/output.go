package cli

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

func (j jobCommands) output(ctx context.Context, p *codec.OutputParams) error {
	return j.conn.withClient(ctx, access{readOnly: true}, func(c *client.Client) error {
		reply, err := client.Call(ctx, c, codec.OpOutput, *p)
		switch {
		case err != nil:
			return err
		case j.out.json():
			return writeOutput(os.Stdout, *reply)
		}
		return printText(outputText(reply))
	})
}

// outputPiece is about what a pipe holds.
const outputPiece = 48 << 10

// writeOutput writes what printJSON would, a piece of the content at a time.
// Encoding megabytes at once takes several times their size in fresh memory.
func writeOutput(to io.Writer, reply codec.Output) error {
	const field = `"content":"`
	content := reply.Content
	reply.Content = ""
	before, after, _ := bytes.Cut(marshal.JSON.Encode(reply), []byte(field))
	out := bufio.NewWriter(to)
	_, _ = out.Write(append(bytes.Clone(before), field...)) // Flush reports a failure
	var quoted bytes.Buffer
	for content != "" {
		piece := content
		if len(piece) > outputPiece {
			piece = piece[:screen.WholeRunes([]byte(piece[:outputPiece]))]
		}
		marshal.JSON.EncodeInto(&quoted, piece)
		_, _ = out.Write(quoted.Bytes()[1 : quoted.Len()-1])
		content = content[len(piece):]
	}
	_, _ = out.Write(append(after, '\n'))
	return out.Flush()
}
