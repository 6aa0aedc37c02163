package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

// The key that detaches, as a byte and by name.
const (
	detachKey     = 0x1d
	detachKeyName = "Ctrl-]"
)

// inputModes change what a terminal sends: cursor keys, mouse, focus and paste.
var inputModes = [...]int{screen.ApplicationKeys, 1000, 1002, 1003, 1004, 1006, 2004}

var errDetached = errors.New("detached")

// attachment joins this terminal to a job's.
type attachment struct {
	client *client.Client
	job    codec.JobRef
	modes  screen.Modes // those that the job has switched on
	end    context.CancelCauseFunc
}

func (j jobCommands) attach(ctx context.Context, p *codec.JobRef) error {
	if !j.out.terminal || !term.IsTerminal(int(os.Stdin.Fd())) {
		return codec.InvalidArgument.Errorf("attach needs a terminal; without one, use `jobcar input` and `jobcar logs --follow`")
	}
	return j.conn.withClient(ctx, access{}, func(c *client.Client) error {
		job, err := c.Get(ctx, p.JobID)
		switch {
		case err != nil:
			return err
		case !job.PTY:
			return codec.InvalidArgument.Errorf("%s has no terminal; start it with --pty, or watch it with `jobcar logs %s --follow`", job.ID, job.ID)
		case job.Status.Ended():
			return codec.InvalidArgument.Errorf("%s has ended; `jobcar logs %s` shows its output", job.ID, job.ID)
		}
		fmt.Printf("[attached to %s; %s detaches]\n", job.ID, detachKeyName)
		err = (&attachment{client: c, job: codec.JobRef{JobID: job.ID}, modes: screen.Modes{}}).run(ctx)
		if errors.Is(err, errDetached) {
			return printText("[detached; " + job.ID + " goes on]")
		}
		if err != nil {
			return err
		}
		if job, err = c.Get(ctx, job.ID); err != nil {
			return err
		}
		return printText(endText(job, false, codec.Taken{}))
	})
}

// run returns nil when the job has ended, and leaves the terminal as it found it.
func (t *attachment) run(ctx context.Context) error {
	ctx, t.end = context.WithCancelCause(ctx)
	defer t.end(nil)
	// Catch signals before changing the terminal, so that none can leave it in raw mode.
	signals := make(chan os.Signal, 1)
	resizes := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	signal.Notify(resizes, syscall.SIGWINCH)
	defer signal.Stop(signals)
	defer signal.Stop(resizes)
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return err
	}
	defer func() {
		_ = term.Restore(int(os.Stdin.Fd()), before) // the terminal may be gone
		t.undoModes()
	}()
	go func() {
		const bySignal = 128
		select {
		case s := <-signals:
			t.end(exitStatus(bySignal + s.(syscall.Signal)))
		case <-ctx.Done():
		}
	}()

	offset, err := t.replay(ctx)
	if err == nil {
		typed := make(chan []byte, 1024)
		go t.read(typed) // a read of a terminal cannot be interrupted, so this ends with the process
		go t.send(ctx, typed, resizes)
		_, err = t.client.Logs(ctx, t.job.JobID, offset, true, func(data []byte, missed int64) error {
			if missed > 0 {
				fmt.Printf("\r\n[%d bytes discarded]\r\n", missed)
			}
			t.modes.Read(data)
			_, err := os.Stdout.Write(data)
			return err
		})
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// replay puts the terminal in the job's modes, shows the end of the job's output, and
// returns the offset after it. It shows plain text, because the terminal would answer
// old queries in the raw output, and the job would take the answers for typing.
func (t *attachment) replay(ctx context.Context) (int64, error) {
	const maxBytes = 16 << 10
	var last []byte
	offset, err := t.client.Logs(ctx, t.job.JobID, 0, false, func(data []byte, _ int64) error {
		t.modes.Read(data)
		last = append(last[max(0, len(last)-maxBytes):], data[max(0, len(data)-maxBytes):]...)
		return nil
	})
	if err != nil {
		return 0, err
	}
	if t.modes[screen.OtherScreen] {
		fmt.Printf("\x1b[?%dh", screen.OtherScreen)
	}
	for _, mode := range inputModes {
		if t.modes[mode] {
			fmt.Printf("\x1b[?%dh", mode)
		}
	}
	lines := strings.Split(screen.Render(last), "\n")
	rows := max(t.window().Rows-1, 1)
	_, err = fmt.Print(strings.Join(lines[max(0, len(lines)-rows):], "\r\n"))
	return offset, err
}

// undoModes switches off what the job may have switched on.
func (t *attachment) undoModes() {
	if t.modes[screen.OtherScreen] { // on the main screen, this would move the cursor
		fmt.Printf("\x1b[?%dl", screen.OtherScreen)
	}
	for _, mode := range inputModes {
		fmt.Printf("\x1b[?%dl", mode)
	}
	// Reset the older alternate screen, the scroll region, the keypad, wrapping, the cursor and colours.
	fmt.Println("\x1b[?1047l\x1b7\x1b[r\x1b8\x1b>\x1b[?7h\x1b[?25h\x1b[m")
}

// read passes on what is typed, up to the detach key.
func (t *attachment) read(typed chan<- []byte) {
	for more := true; more; {
		buffer := make([]byte, 4096)
		n, err := os.Stdin.Read(buffer)
		data, _, detached := bytes.Cut(buffer[:n], []byte{detachKey})
		more = err == nil && !detached
		if len(data) > 0 {
			typed <- data
		}
	}
	close(typed)
	// Give the keys that were typed a moment to be sent, but detach even if the sidecar hangs.
	time.AfterFunc(2*time.Second, func() { t.end(errDetached) })
}

func (t *attachment) send(ctx context.Context, typed <-chan []byte, resizes <-chan os.Signal) {
	// Only a change of size makes a program draw its screen afresh.
	if smaller := t.window(); smaller.Rows > 1 {
		smaller.Rows--
		t.input(ctx, smaller)
	}
	t.input(ctx, t.window())
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-resizes:
			t.input(ctx, t.window())
		case data, open := <-typed:
			t.input(ctx, codec.InputParams{Data: data})
			if !open {
				t.end(errDetached)
			}
		}
	}
}

func (t *attachment) window() (p codec.InputParams) {
	if cols, rows, _ := term.GetSize(int(os.Stdout.Fd())); cols > 0 && rows > 0 {
		p.Rows = rows
		p.Cols = cols
	}
	return p
}

// input sends keys or a size, and tells the user if keys were not taken. Other errors
// need no report: if the job has ended, so does its output.
func (t *attachment) input(ctx context.Context, p codec.InputParams) {
	p.JobRef = t.job
	if p.Rows+len(p.Data) == 0 {
		return
	}
	if _, err := t.client.Input(ctx, p); err != nil && len(p.Data) > 0 && ctx.Err() == nil {
		fmt.Printf("\r\n[not typed: %s]\r\n", screen.Line(err.Error()))
	}
}
