package sidecar

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

func (s *Sidecar) input(ctx context.Context, r *request, p *codec.InputParams) (*codec.InputReply, error) {
	rec, err := s.find(r, p.JobID)
	if err == nil && rec.Pool == "" { // typing into a shell is running commands
		err = s.authorize(r, allowed)
	}
	if err != nil {
		return nil, err
	} else if rec = s.refreshUnstarted(ctx, rec); rec.Remote && !unstarted(rec) {
		return ask(ctx, s, rec.Runner, rec.Owner, codec.OpInput, *p)
	}
	in := keeper.Input{ID: rec.ID, Key: p.RequestID, EOF: p.EOF, Window: keeper.Window{Rows: uint16(p.Rows), Cols: uint16(p.Cols)}}
	if in.Data, err = s.typed(rec, p); err != nil {
		return nil, err
	}
	if in.Signal, err = parseSignal(p.Signal); err != nil {
		return nil, err
	}
	switch {
	case rec.Function:
		return nil, codec.InvalidArgument.Errorf("%s is a Go function, and takes no input", rec.ID)
	case p.Rows != 0 && !rec.PTY:
		return nil, codec.InvalidArgument.Errorf("%s has no terminal; start it with pty", rec.ID)
	case (len(in.Data) > 0 || in.EOF) && !rec.PTY && !rec.OpenStdin:
		return nil, codec.InvalidArgument.Errorf("%s takes no input but signals; start it with stdin or pty", rec.ID)
	case rec.Status == codec.Queued:
		return nil, codec.Unavailable.Errorf("%s is still queued; it takes input once it runs", rec.ID)
	}
	offset, err := s.runner.Input(ctx, in)
	return &codec.InputReply{JobID: rec.ID, Bytes: len(in.Data), Offset: offset}, err
}

// typed returns the bytes of the text and keys, for a terminal or for a pipe.
func (s *Sidecar) typed(rec store.Record, p *codec.InputParams) ([]byte, error) {
	application := sync.OnceValue(func() bool {
		chunk, _ := s.runner.Output(rec, 0, math.MaxInt64) // without it, the usual codes are sent
		modes := screen.Modes{}
		modes.Read(chunk.Data)
		return modes[screen.ApplicationKeys]
	})
	data := append([]byte(p.Text), p.Data...)
	for _, entry := range p.Keys {
		names := strings.FieldsFunc(entry, func(r rune) bool { return r == ' ' || r == ',' })
		if _, single := screen.Key(entry); single || len(names) == 0 {
			names = []string{entry}
		}
		for _, name := range names {
			sequence, known := screen.Key(name)
			switch {
			case !known:
				return nil, codec.InvalidArgument.Errorf("keys: there is no key %.64q; there are Enter, Tab, Space, Escape, Backspace, Delete, "+
					"Up, Down, Left, Right, Home, End, PageUp, PageDown, F1 to F12, single characters, and the likes of Ctrl-C and Alt-x", name)
			case rec.PTY:
				if other, cursor := screen.ApplicationKey(sequence); cursor && application() {
					sequence = other
				}
			case sequence == "\r":
				sequence = "\n"
			case strings.ContainsAny(sequence, "\x03\x04\x1a\x1c"):
				return nil, codec.InvalidArgument.Errorf("keys: %.64s needs a terminal, and %s has none; use signal or eof", name, p.JobID)
			}
			data = append(data, sequence...)
		}
	}
	return data, nil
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
