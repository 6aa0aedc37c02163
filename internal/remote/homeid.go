package remote

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
)

// HomeID is a random token that tells a session's directory from any other that the
// session has had, as on another machine. It is made at its first use, which most
// sessions never come to.
type HomeID struct {
	path string

	mu    sync.Mutex // no other lock is taken under it
	token string
}

// NewHomeID returns the id of a session's directory.
func NewHomeID(dir home.Session) *HomeID { return &HomeID{path: dir.File("token")} }

// Get returns the token.
func (h *HomeID) Get() (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.token != "" {
		return h.token, nil
	}
	token, err := os.ReadFile(h.path)
	if errors.Is(err, fs.ErrNotExist) {
		token = []byte(ids.RandomToken())
		err = home.WriteFile(h.path, token)
	}
	if err != nil {
		return "", err
	}
	h.token = string(token)
	return h.token, nil
}

// HasRecordsOf reports whether the session has had remote jobs, and this home has the
// records of those that are under way. After a move it has once they are restored.
func (h *HomeID) HasRecordsOf(inbox *delivery.Inbox) bool {
	if inbox.RemoteJobsHome() == "" {
		return false
	}
	token, err := h.Get()
	return err == nil && token == inbox.RemoteJobsHome()
}
