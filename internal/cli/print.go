package cli

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
)

// printer decides how replies and errors are printed.
type printer struct {
	forceJSON bool // --json was given
	terminal  bool // stdout is a terminal
	// reserved means that a program reads stdout in a format of its own, such as shell
	// commands or MCP messages, so errors go to stderr.
	reserved bool
}

func newPrinter() *printer {
	forceJSON, _ := strconv.ParseBool(os.Getenv(variable("json")))
	return &printer{forceJSON: forceJSON, terminal: term.IsTerminal(int(os.Stdout.Fd()))}
}

// json reports whether replies are printed as JSON.
func (p *printer) json() bool { return p.forceJSON || !p.terminal }

// printFailure prints an error as JSON for a program, as text for a person, or both.
func (p *printer) printFailure(failure *codec.Error) {
	asJSON := (p.forceJSON || !p.terminal && !p.reserved) && !stdoutIsClosed()
	if asJSON {
		_ = printJSON(codec.Failure{Error: failure}) // stdout may be what failed
	}
	onlyStderrIsSeen := !p.terminal && term.IsTerminal(int(os.Stderr.Fd()))
	if !asJSON || onlyStderrIsSeen {
		fmt.Fprintln(os.Stderr, "jobcar:", strings.TrimSpace(screen.Render([]byte(failure.Message))))
	}
}

// show prints a reply as JSON, or else as the text that human makes of it.
func show[R any](p *printer, reply *R, human func(*R) string) error {
	if p.json() {
		return printJSON(reply)
	}
	return printText(human(reply))
}

func printJSON(v any) error {
	_, err := os.Stdout.Write(append(marshal.JSON.Encode(v), '\n'))
	return err
}

// printText prints whole lines, with nothing in them that a terminal would act on.
func printText(text string) error {
	if text == "" {
		return nil
	}
	_, err := fmt.Println(strings.TrimRight(screen.Render([]byte(text)), "\n"))
	return err
}

var errStdoutClosed = codec.InvalidArgument.Errorf("stdout is closed, so nothing was consumed; to discard results on purpose, use `jobcar inbox >/dev/null` in a shell")

// stdoutIsClosed reports whether the program was started without a stdout.
//
// The Go runtime fills the gap with /dev/null, which it opens for reading and
// writing. A shell's >/dev/null, which discards on purpose, opens it for writing only.
func stdoutIsClosed() bool {
	flags, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_ACCMODE != unix.O_RDWR {
		return false
	}
	stdout, _ := os.Stdout.Stat() // SameFile is false for a nil
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(stdout, null)
}
