package home

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jobcar/jobcar/codec"
)

// The home may be a folder that its user created, and that others can list. So all
// state goes in these subfolders, which jobcar creates with mode 0700.
const (
	brokerDir   = "broker"
	sessionsDir = "sessions"
	retiredDir  = "retired"
)

var ownDirs = []string{brokerDir, sessionsDir, retiredDir}

// checkOwner refuses a home in which another user could replace jobcar's folders.
func (h Home) checkOwner() error {
	stat, err := os.Stat(string(h))
	if err != nil {
		return err
	}
	owner := stat.Sys().(*syscall.Stat_t)
	const groupWrites, othersWrite = 0o020, 0o002
	public := stat.Mode()&(fs.ModeSticky|othersWrite) != 0
	sharedWithGroup := stat.Mode()&groupWrites != 0 && !isPersonalGroup(owner.Gid)
	if int(owner.Uid) != os.Getuid() || public || sharedWithGroup {
		return codec.PermissionDenied.Errorf("the home %s is shared or another user's; name one of your own with --home, or a folder that does not exist yet", h)
	}
	return nil
}

// isPersonalGroup reports whether a group is the one that many systems make for each user.
func isPersonalGroup(gid uint32) bool {
	me, err := user.Current()
	if err != nil {
		return false
	}
	group, err := user.LookupGroupId(strconv.Itoa(int(gid)))
	return err == nil && group.Gid == me.Gid && group.Name == me.Username
}

// checkUnused refuses to turn a folder into a home if it already has something else
// under one of jobcar's names, because jobcar would change or remove that.
func (h Home) checkUnused() error {
	for _, name := range ownDirs {
		path := filepath.Join(string(h), name)
		stat, err := os.Lstat(path)
		if err == nil && (name == retiredDir || !stat.IsDir() || stat.Mode().Perm() != 0o700) {
			return codec.InvalidArgument.Errorf("%s is not jobcar's, which needs that name; name another folder with --home", path)
		}
	}
	return nil
}

// keepPrivate restores mode 0700 on jobcar's folders, for example after a copy that lost it.
func (h Home) keepPrivate() error {
	var errs []error
	for _, name := range ownDirs {
		path := filepath.Join(string(h), name)
		if stat, err := os.Stat(path); err == nil && stat.Mode().Perm() != 0o700 {
			errs = append(errs, os.Chmod(path, 0o700))
		}
	}
	return errors.Join(errs...)
}
