// Package top is a live view of sessions and their jobs, for a terminal.
//
// It only looks: it consumes no result, opens no session and starts no sidecar.
// It asks the bus something when it connects, when a message says that something
// has changed, and when a key is pressed; never because time has passed. All text
// reaches the terminal through line.draw, which lets no control character by.
package top

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/local"
)

// framePause bounds how often news is drawn. A key is answered at once.
const framePause = 100 * time.Millisecond

// Run shows the view on the process's terminal, until it is quit.
func Run(ctx context.Context, target local.Target) error {
	if err := checkTerminal(); err != nil {
		return err
	}
	board := newBoard()
	watcher := &watcher{target: target, board: board}
	first, err := watcher.connect(ctx)
	if err != nil {
		return err
	}
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	background.Go(func() { watcher.run(ctx, first) })

	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	terminal, err := openTerminal()
	if err != nil {
		return err
	}
	defer terminal.close()
	v := &view{ctx: ctx, background: &background, board: board, self: target.Session, folded: map[string]bool{}, detail: &detail{}}
	for keys := readKeys(ctx, os.Stdin); ; {
		lines, ticking := v.frame(terminal.size())
		if err := terminal.draw(lines); err != nil {
			return err
		}
		var tick <-chan time.Time
		if ticking {
			tick = time.After(time.Second)
		}
		for news, pause := (chan struct{})(nil), time.After(framePause); ; {
			select {
			case <-pause:
				news = board.changed
				continue
			case <-news:
			case <-tick:
			case <-resized:
				terminal.forget()
			case pressed, open := <-keys:
				if !open || v.press(pressed) {
					return nil
				}
			case <-ctx.Done():
				return nil
			}
			break
		}
	}
}
