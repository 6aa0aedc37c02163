package keeper

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/proc"
)

// newInstance returns the name of one keeper: a random word, and its directory's identity.
func newInstance(dir home.Session) string { return codec.RandomToken() + "@" + identity(dir) }

// identity stays the same when a directory is moved, and differs in a copy.
func identity(dir home.Session) string {
	stat, err := os.Stat(string(dir))
	if err != nil {
		return ""
	}
	file := stat.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x.%x", file.Dev, file.Ino)
}

// StartedIn reports whether a job whose keeper has gone from dir was started there,
// and not in a directory of which dir is a copy.
func StartedIn(dir home.Session, job proc.Job) bool {
	if _, started, named := strings.Cut(job.Keeper, "@"); named {
		return started == identity(dir)
	}
	// An older keeper's name does not say. If it is still the job's parent, it has not gone from anywhere.
	return !job.Root.Parent().IsService()
}
