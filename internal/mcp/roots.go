//nolint:staticcheck // roots are deprecated, and still the only way in which a client names its project
package mcp

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
)

const rootsInput = "roots"

// rootsTimeout is how long a client has to list its roots.
const rootsTimeout = 5 * time.Second

// localPath makes a path absolute. A relative one starts from the project's directory, since
// the server's own is often somewhere else.
func (c *call) localPath(path string) (_ string, err error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	var base string
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = path[1:]
		base, err = os.UserHomeDir()
	} else {
		base, err = c.project()
	}
	if err != nil {
		return "", err
	}
	absolute, err := filepath.Abs(filepath.Join(base, path))
	if err != nil {
		return "", codec.InvalidArgument.Errorf("the current directory no longer exists; give an absolute path")
	}
	return absolute, nil
}

// project returns the project's directory, or "" for the server's own.
func (c *call) project() (string, error) {
	if c.from.Dir != "" || codec.OrZero(c.request.ClientCapabilities()).RootsV2 == nil {
		return c.from.Dir, nil
	}
	if answer, answered := c.answers[rootsInput]; answered {
		c.roots.recordAnswer()
		roots, _ := answer.(*sdk.ListRootsResult)
		return firstDirectory(codec.OrZero(roots).Roots), nil
	}
	if !c.roots.mayAsk() {
		return "", nil
	}
	return "", &question{id: rootsInput, request: &sdk.ListRootsParams{}}
}

// firstDirectory returns the first `file:` root, if that is a directory.
func firstDirectory(roots []*sdk.Root) string {
	for _, root := range roots {
		if uri, err := url.Parse(codec.OrZero(root).URI); err == nil && uri.Scheme == "file" {
			if info, err := os.Stat(uri.Path); err != nil || !info.IsDir() {
				return ""
			}
			return uri.Path
		}
	}
	return ""
}

// rootsState remembers whether the client lists its roots when asked. A client that
// retries calls by itself abandons the call if it cannot, and tells the server nothing.
// So one that did not answer the first time is not asked again.
type rootsState struct {
	mu       sync.Mutex
	answered bool
	asked    time.Time // when it was first asked
}

func (r *rootsState) recordAnswer() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answered = true
}

// mayAsk reports whether to ask for the roots. If a concurrent call has just asked for
// the first time, it waits to see whether that is answered.
func (r *rootsState) mayAsk() bool {
	for {
		r.mu.Lock()
		asks := r.answered || r.asked.IsZero()
		if r.asked.IsZero() {
			r.asked = time.Now()
		}
		overdue := time.Since(r.asked) > rootsTimeout
		r.mu.Unlock()
		if asks || overdue {
			return asks
		}
		time.Sleep(20 * time.Millisecond)
	}
}
