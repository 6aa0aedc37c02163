package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

// liveView shows a person what is being waited for: a job's output as it comes,
// above a line with the elapsed time. It is nil when the output is JSON, and its
// methods then do nothing.
type liveView struct {
	client             *client.Client
	ctx                context.Context // ends with the view
	cancel             context.CancelFunc
	following, ticking sync.WaitGroup
	once               sync.Once

	mu      sync.Mutex
	began   time.Time
	status  string
	partial []byte // the job's last line, until it is whole
	drawn   bool
}

const eraseLine = "\r\x1b[2K"

func (p *printer) newLiveView(ctx context.Context, c *client.Client) *liveView {
	if p.json() {
		return nil
	}
	v := &liveView{client: c, began: time.Now(), status: "waiting"}
	v.ctx, v.cancel = context.WithCancel(ctx)
	v.ticking.Go(func() {
		for {
			select {
			case <-v.ctx.Done():
				return
			case <-time.After(time.Second / 4):
				v.mu.Lock()
				v.draw()
				v.mu.Unlock()
			}
		}
	})
	return v
}

// follow shows a job's output. Only the first call counts.
func (v *liveView) follow(jobID string) {
	if v == nil {
		return
	}
	v.once.Do(func() {
		v.following.Go(func() {
			job, err := v.client.Get(v.ctx, jobID)
			if err != nil { // the call that is being waited for reports it
				return
			}
			v.mu.Lock()
			v.status = job.Description
			if job.StartedAt != nil {
				v.began = time.UnixMilli(*job.StartedAt)
			}
			v.mu.Unlock()
			_, _ = v.client.Logs(v.ctx, jobID, 0, true, v.write)
		})
	})
}

func (v *liveView) write(data []byte, missed int64) error {
	const longestLine = 64 << 10
	v.mu.Lock()
	defer v.mu.Unlock()
	if missed > 0 {
		data = append(fmt.Appendf(nil, "\n[%d bytes discarded]\n", missed), data...)
	}
	v.partial = append(v.partial, data...)
	whole := bytes.LastIndexByte(v.partial, '\n') + 1
	if len(v.partial)-whole > longestLine {
		whole = len(v.partial)
	}
	if whole == 0 {
		return nil
	}
	v.erase()
	_, err := fmt.Println(strings.TrimSuffix(screen.Render(v.partial[:whole]), "\n"))
	v.partial = bytes.Clone(v.partial[whole:])
	return err
}

// setStatus changes the text beside the elapsed time.
func (v *liveView) setStatus(status string) {
	if v != nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.status = status
	}
}

// print prints text above the status line.
func (v *liveView) print(text string) error {
	if v != nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.erase()
	}
	return printText(text)
}

func (v *liveView) draw() {
	width, _, _ := term.GetSize(int(os.Stdout.Fd()))
	line := fmt.Sprintf("[%s] %s", time.Since(v.began).Truncate(time.Second), screen.Line(v.status))
	if progress := screen.Line(string(v.partial)); progress != "" {
		line += ": " + progress
	}
	// Wrapping is off while it is written, as a wrapped line could not be erased.
	fmt.Print(eraseLine, "\x1b[?7l", screen.Head(line, max(width, 80)), "\x1b[?7h")
	v.drawn = true
}

func (v *liveView) erase() {
	if v.drawn {
		fmt.Print(eraseLine)
		v.drawn = false
	}
}

// finish shows the rest of an ended job's output, and closes the view.
func (v *liveView) finish() {
	if v != nil {
		v.following.Wait()
		v.close()
	}
}

// close leaves the terminal ready for other output. It may be repeated.
func (v *liveView) close() {
	if v == nil {
		return
	}
	v.cancel()
	v.following.Wait()
	v.ticking.Wait()
	_ = v.print(string(v.partial)) // what is printed next reports a failure
	v.partial = nil
}
