package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

type inboxFlags struct {
	codec.InboxParams
	ackFlags
	Format     string `json:"format" default:"auto" oneof:"auto json notice receipt" help:"how to write a batch"`
	Follow     bool   `json:"follow" help:"go on delivering, one batch a line"`
	Exec       string `json:"exec" help:"give each batch to this shell command on stdin; exit 0 acknowledges, anything else retries"`
	Transcript string `json:"transcript" help:"append each batch to this file as a JSON line, exactly once"`
}

// Check refuses flags that contradict each other.
func (f *inboxFlags) Check() error {
	switch {
	case f.Peek && (f.Follow || f.Exec != "" || f.Transcript != ""):
		return codec.InvalidArgument.Errorf("peek consumes nothing, so it does not go with follow, exec or transcript")
	case f.Exec != "" && f.Transcript != "":
		return codec.InvalidArgument.Errorf("give exec or transcript, not both")
	case f.Transcript != "" && f.Format != "auto" && f.Format != "json":
		return codec.InvalidArgument.Errorf("format must be json with transcript; each line has the notice in message.content")
	}
	return f.InboxParams.Check()
}

// render returns a batch in the chosen format, without a final newline.
func (f *inboxFlags) render(batch *codec.Batch) []byte {
	switch f.Format {
	case "notice":
		return []byte(codec.OrZero(batch.Message).Content.Text)
	case "receipt":
		return []byte(notice.Receipt(batch.Items(), f.MaxChars))
	}
	return marshal.JSON.Encode(batch)
}

// access returns what the command needs of its sidecar.
func (f *inboxFlags) access() access {
	how := access{readOnly: f.Peek, readsInbox: true}
	if !f.Follow {
		how.timeoutMS = protocol.TimeoutOf(&f.InboxParams)
	}
	how.inFlight = func(deliveryID string) {
		// Nothing else can be offered until the hook after this command has acknowledged that batch.
		f.Seen = deliveryID
		f.WaitMS = 0
	}
	return how
}

// inboxCommand delivers batches to stdout, a command or a file.
type inboxCommand struct{ deps }

func (i inboxCommand) run(ctx context.Context, f *inboxFlags) error {
	sink, err := i.sink(ctx, f)
	if err != nil {
		return err
	}
	if sink == nil && !f.Peek && stdoutIsClosed() {
		return errStdoutClosed
	}
	err = i.conn.withClient(ctx, f.access(), func(c *client.Client) error { return i.deliver(ctx, c, f, sink) })
	if errors.Is(err, errNeverServed) {
		return i.printBatch(f, nil, &codec.Batch{Results: []codec.Result{}})
	}
	return err
}

// deliver gives batches to sink, or prints them if that is nil.
func (i inboxCommand) deliver(ctx context.Context, c *client.Client, f *inboxFlags, sink client.Sink) error {
	var view *liveView
	if f.Exec == "" && f.Format == "auto" && (f.Follow || f.WaitMS > 0) {
		view = i.out.newLiveView(ctx, c)
		defer view.close()
	}
	deliver := client.SinkFunc(func(ctx context.Context, batch *codec.Batch) error {
		if sink != nil {
			return f.afterDelivery(sink.Deliver(ctx, batch))
		}
		if err := i.printBatch(f, view, batch); err != nil {
			return client.Fatal(err)
		}
		return f.afterDelivery(nil)
	})
	if f.Follow {
		return c.Follow(ctx, f.InboxParams, deliver)
	}
	batch, err := c.Inbox(ctx, f.InboxParams, deliver)
	if err != nil {
		return err
	}
	// Deliver is not called for an empty batch or a peek. A batch that went to a file, or
	// that the user must acknowledge, is printed as well, to say what happened.
	if batch.Empty() || f.Peek || sink != nil && (f.Transcript != "" || f.ManualAck) {
		return i.printBatch(f, view, batch)
	}
	return nil
}

func (i inboxCommand) printBatch(f *inboxFlags, view *liveView, batch *codec.Batch) error {
	if f.Format == "auto" && !i.out.json() {
		return view.print(batchText(batch, f.ManualAck))
	}
	text := f.render(batch)
	if len(text) == 0 {
		return nil
	}
	if _, err := os.Stdout.Write(append(text, '\n')); err != nil {
		return err
	}
	if f.ManualAck && (f.Format == "notice" || f.Format == "receipt") {
		fmt.Fprintln(os.Stderr, ackHint(batch.DeliveryID))
	}
	return nil
}

// sink returns nil if batches go to stdout.
func (i inboxCommand) sink(ctx context.Context, f *inboxFlags) (client.Sink, error) {
	switch {
	case f.Transcript != "":
		transcript, err := client.NewTranscript(ctx, f.Transcript)
		return warnOfRetries(transcript), err
	case f.Exec != "":
		s, err := i.target.Settings()
		if err != nil {
			return nil, err
		}
		shell, err := s.FindShell()
		return warnOfRetries(execSink{shell, f}), err
	}
	return nil, nil
}

func warnOfRetries(sink client.Sink) client.Sink {
	return client.SinkFunc(func(ctx context.Context, batch *codec.Batch) error {
		err := sink.Deliver(ctx, batch)
		if err != nil && ctx.Err() == nil {
			fmt.Fprintf(os.Stderr, "jobcar: %s was not taken (%v); it will be tried again\n", batch.DeliveryID, err)
		}
		return err
	})
}

// execSink runs a command for each batch.
type execSink struct {
	shell string
	flags *inboxFlags
}

func (s execSink) Deliver(ctx context.Context, batch *codec.Batch) error {
	cmd := exec.CommandContext(ctx, s.shell, "-c", s.flags.Exec)
	cmd.Stdin = bytes.NewReader(append(s.flags.render(batch), '\n'))
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), "JOBCAR_DELIVERY_ID="+batch.DeliveryID)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if cmd.ProcessState != nil && cmd.ProcessState.Success() { // even if it left its stdin to a child
		return nil
	}
	return cmp.Or(err, ctx.Err())
}
