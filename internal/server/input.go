package server

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/settings"
)

// inputAPI sends text, keys and signals to a job.
type inputAPI struct {
	find     *finder
	files    *jobFiles
	sidecar  string
	settings *settings.Settings
	runner   *runner.Runner
	tracker  *remote.Tracker
}

func (a *inputAPI) input(ctx context.Context, r *request, p *codec.InputParams) (*codec.InputReply, error) {
	rec, err := a.find.job(r, p.JobID)
	if err != nil {
		return nil, err
	}
	// Typing into a shell is running commands, which a pool's submitter may do anyway.
	if rec.Pool == "" {
		if err := allowedSessions.check(r, a.sidecar, a.settings.Allow); err != nil {
			return nil, err
		}
	}
	reply, err := a.send(ctx, a.tracker.RefreshIfInPool(ctx, rec), p)
	if err == nil && (reply.Bytes > 0 || p.EOF) {
		r.withdrawPrompts(ctx, rec, reply.Offset)
	}
	return reply, err
}

// send passes input to the keeper, or to the job's runner.
func (a *inputAPI) send(ctx context.Context, rec job.Record, p *codec.InputParams) (_ *codec.InputReply, err error) {
	if rec.Remote && !rec.InPool() {
		return remote.Ask(ctx, a.tracker, rec.Runner, rec.Owner, codec.OpInput, *p)
	}
	in := keeper.Input{ID: rec.ID, Key: p.RequestID, EOF: p.EOF, Window: keeper.Window{Rows: uint16(p.Rows), Cols: uint16(p.Cols)}}
	if in.Data, err = a.encode(ctx, rec, p); err != nil {
		return nil, err
	}
	if in.Signal, err = parseSignal(p.Signal); err != nil {
		return nil, err
	}
	switch {
	case rec.Kind() == job.KindFunction:
		return nil, codec.InvalidArgument.Errorf("%s is a Go function, and takes no input", rec.ID)
	case rec.ForWorker:
		return nil, codec.InvalidArgument.Errorf("%s is a worker's task, and takes no input or signals", rec.ID)
	case p.Rows != 0 && !rec.PTY:
		return nil, codec.InvalidArgument.Errorf("%s has no terminal; start it with pty", rec.ID)
	case (len(in.Data) > 0 || in.EOF) && !rec.PTY && !rec.OpenStdin:
		return nil, codec.InvalidArgument.Errorf("%s takes no input but signals; start it with stdin or pty", rec.ID)
	case rec.Status == codec.Queued:
		return nil, codec.Unavailable.Errorf("%s is still queued; it takes input once it runs", rec.ID)
	}
	offset, err := a.runner.Input(ctx, in)
	if err == nil && p.Rows != 0 {
		// The input has been given, so the call must not fail. Without the note, the screen is shown at its earlier size.
		_ = runner.RecordResize(a.files.of(rec), screen.Resize{Offset: offset, Rows: p.Rows, Cols: p.Cols})
	}
	return &codec.InputReply{JobID: rec.ID, Bytes: len(in.Data), Offset: offset}, err
}

// encode returns the bytes of the text and keys, for a terminal or for a pipe.
func (a *inputAPI) encode(ctx context.Context, rec job.Record, p *codec.InputParams) ([]byte, error) {
	wantsApplicationKeys := sync.OnceValue(func() bool {
		chunk, _ := a.files.output(ctx, rec, 0, math.MaxInt64) // without it, the usual codes are sent
		modes := screen.Modes{}
		modes.Read(chunk.Data)
		return modes[screen.ApplicationKeys]
	})
	data := append([]byte(p.Text), p.Data...)
	for _, name := range keyNames(p.Keys) {
		sequence, known := screen.Key(name)
		switch {
		case !known:
			return nil, codec.InvalidArgument.Errorf("keys: there is no key %.64q; there are Enter, Tab, Space, Escape, Backspace, Delete, "+
				"Up, Down, Left, Right, Home, End, PageUp, PageDown, F1 to F12, single characters, and the likes of Ctrl-C and Alt-x", name)
		case rec.PTY:
			if other, isCursorKey := screen.ApplicationKey(sequence); isCursorKey && wantsApplicationKeys() {
				sequence = other
			}
		case sequence == "\r":
			sequence = "\n"
		case strings.ContainsAny(sequence, "\x03\x04\x1a\x1c"):
			return nil, codec.InvalidArgument.Errorf("keys: %.64s needs a terminal, and %s has none; use signal or eof", name, p.JobID)
		}
		data = append(data, sequence...)
	}
	return data, nil
}

// keyNames splits entries such as "Down,Down Enter". One that is itself a key, such as ",", stays whole.
func keyNames(entries []string) []string {
	var names []string
	for _, entry := range entries {
		parts := strings.FieldsFunc(entry, func(r rune) bool { return r == ' ' || r == ',' })
		if _, isKey := screen.Key(entry); isKey || len(parts) == 0 {
			parts = []string{entry}
		}
		names = append(names, parts...)
	}
	return names
}

// parseSignal takes INT, SIGINT or 2, in any case. An empty name is no signal.
func parseSignal(name string) (syscall.Signal, error) {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
	if number, err := strconv.Atoi(name); err == nil {
		signal = syscall.Signal(number)
	}
	if name != "" && unix.SignalName(signal) == "" {
		return 0, codec.InvalidArgument.Errorf("signal: there is no signal %.64q; name one such as INT, TERM or HUP", name)
	}
	return signal, nil
}
