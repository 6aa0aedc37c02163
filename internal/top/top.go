// Package top is a live view of sessions and their jobs, for a terminal.
//
// It only looks: it consumes no result, opens no session and starts no sidecar.
// It asks the bus something when it connects, when a message says that something
// has changed, and when a key is pressed; never because time has passed. All text
// reaches the terminal through line.render, which drops every control character.
//
// A watcher keeps the state up to date from the bus. The model, which Bubble Tea
// runs, lays the state out as a tree and draws it.
package top

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"golang.org/x/term"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/local"
)

// Run shows the view on the process's terminal, until it is quit.
func Run(ctx context.Context, target local.Target) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return codec.InvalidArgument.Errorf("top needs a terminal, for both input and output; a script can use `jobcar session list`, `list` and `dead list`")
	}
	w := &watcher{target: target, state: newState()}
	first, err := w.connect(ctx)
	if err != nil {
		return err
	}
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	background.Go(func() { w.run(ctx, first) })

	colours := colorprofile.ANSI
	if os.Getenv("NO_COLOR") != "" {
		colours = colorprofile.ASCII
	}
	m := newModel(ctx, &background, w.state, target.Session)
	_, err = tea.NewProgram(m, tea.WithContext(ctx), tea.WithoutSignalHandler(), tea.WithColorProfile(colours)).Run()
	if ctx.Err() != nil {
		return nil // a signal is one of the ways to quit
	}
	return err
}
