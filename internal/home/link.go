package home

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// shellSpecial matches what a shell may split at or interpret in a word that is not quoted.
var shellSpecial = regexp.MustCompile(`[^\w./+@%,:=\x{80}-\x{10ffff}-]`)

// Unquoted returns a path to the home that a shell command can use without
// quotes. If the home's own is not one, that is a link in a private folder, and
// is made again if it has gone. With no place for a link, it is the home's own.
func (h Home) Unquoted() string {
	if !shellSpecial.MatchString(string(h)) {
		return string(h)
	}
	name := fmt.Sprintf("%.6x", sha256.Sum256([]byte(h)))
	// The cache comes first, because sandboxes let their commands write in /tmp.
	cache, _ := os.UserCacheDir() // then the path below is not absolute
	for _, dir := range []string{filepath.Join(cache, "jobcar"), fmt.Sprintf("/tmp/jobcar-links-%d", os.Getuid())} {
		if filepath.IsAbs(dir) && !shellSpecial.MatchString(dir) && h.linkIn(dir, name) == nil {
			return filepath.Join(dir, name)
		}
	}
	return string(h)
}

// linkIn makes sure that name, in a folder that only this user can enter, leads to the home.
func (h Home) linkIn(dir, name string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	stat, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !stat.IsDir() || stat.Mode().Perm() != 0o700 || int(stat.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return fs.ErrPermission
	}
	from, fromErr := filepath.EvalSymlinks(dir)
	to, toErr := filepath.EvalSymlinks(string(h))
	// Relative, because a sandbox resolves its grants under a root of its own.
	target, err := filepath.Rel(from, to)
	if err = errors.Join(fromErr, toErr, err); err != nil {
		return err
	}
	link := filepath.Join(dir, name)
	found, err := os.Readlink(link)
	if found == target {
		return nil
	}
	if err == nil {
		_ = os.Remove(link) // Symlink reports a failure
	}
	err = os.Symlink(target, link)
	if found, _ := os.Readlink(link); found == target { // another sidecar may have been first
		return nil
	}
	return err
}
