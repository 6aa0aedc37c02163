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

// newInstance returns an id for this run of the keeper: a random token, "@", and its directory's identity.
func newInstance(dir home.Session) string { return codec.RandomToken() + "@" + identity(dir) }

// identity returns a directory's device and inode. They stay the same when it is moved, and differ in a copy.
func identity(dir home.Session) string {
	stat, err := os.Stat(string(dir))
	if err != nil {
		return ""
	}
	file := stat.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x.%x", file.Dev, file.Ino)
}

// StartedIn reports whether a job whose keeper has gone was started in dir itself,
// rather than in a directory of which dir is a copy.
func StartedIn(dir home.Session, job proc.Job) bool {
	if _, started, named := strings.Cut(job.Keeper, "@"); named {
		return started == identity(dir)
	}
	// An older keeper's id has no directory in it. If the job's parent is still a
	// keeper, that must be the keeper of the original directory.
	return !job.Root.Parent().IsService()
}
