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

// shellSpecial matches a character that a shell may interpret in an unquoted word.
var shellSpecial = regexp.MustCompile(`[^\w./+@%,:=\x{80}-\x{10ffff}-]`)

// Unquoted returns a path to the home that works in a shell command without quotes.
// If the real path has special characters, that is a symbolic link in a private
// folder, which it creates if missing. If it cannot, it returns the real path.
func (h Home) Unquoted() string {
	if !shellSpecial.MatchString(string(h)) {
		return string(h)
	}
	name := fmt.Sprintf("%.6x", sha256.Sum256([]byte(h)))
	// Prefer the cache directory, because sandboxes let their commands write in /tmp.
	cache, _ := os.UserCacheDir() // on failure the path is relative, and is skipped
	for _, dir := range []string{filepath.Join(cache, "jobcar"), fmt.Sprintf("/tmp/jobcar-links-%d", os.Getuid())} {
		if filepath.IsAbs(dir) && !shellSpecial.MatchString(dir) && h.linkIn(dir, name) == nil {
			return filepath.Join(dir, name)
		}
	}
	return string(h)
}

// linkIn makes dir/name a link to the home. It fails unless only this user can enter dir.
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
	// The link is relative, because a sandbox resolves the paths that it grants under a root of its own.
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
