package top

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/jobcar/jobcar/codec"
)

// The other screen, without a cursor or wrapping, and with pastes marked; and back.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
	leaveScreen = "\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// terminal draws on stdout, and rewrites only the lines that have changed.
type terminal struct {
	before *term.State
	colour bool
	shown  []string
}

func checkTerminal() error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return codec.InvalidArgument.Errorf("top needs a terminal, for both input and output; a script can use `jobcar session list`, `list` and `dead list`")
	}
	return nil
}

func openTerminal() (*terminal, error) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return nil, err
	}
	fmt.Print(enterScreen)
	return &terminal{before: before, colour: os.Getenv("NO_COLOR") == ""}, nil
}

func (t *terminal) close() {
	fmt.Print(leaveScreen)
	_ = term.Restore(int(os.Stdin.Fd()), t.before) // it may have hung up
}

func (t *terminal) size() (width, height int) {
	if width, height, _ = term.GetSize(int(os.Stdout.Fd())); width <= 0 || height <= 0 {
		return 80, 24
	}
	return width, height
}

// forget makes the next draw a whole one.
func (t *terminal) forget() { t.shown = nil }

func (t *terminal) draw(lines []line) error {
	width, _ := t.size()
	var out strings.Builder
	shown := make([]string, len(lines))
	for i, l := range lines {
		if shown[i] = l.draw(width, t.colour); i >= len(t.shown) || shown[i] != t.shown[i] {
			fmt.Fprintf(&out, "\x1b[%dH\x1b[2K%s", i+1, shown[i])
		}
	}
	t.shown = shown
	_, err := os.Stdout.WriteString(out.String())
	return err
}
