package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// CheckEdit returns why the permit "edits" does not cover a change to the file at path, for
// an agent that works in dir. It returns nil if it does.
func CheckEdit(dir, path string) error {
	root, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	if strings.HasPrefix(path, "~") { // the agent may expand it
		return errOutside(path)
	}
	full := path
	if !filepath.IsAbs(path) {
		full = root + "/" + path
	}
	// After a link, ".." means one thing to the system and another to an agent that tidies
	// the path first. Both readings must be allowed.
	for _, reading := range []string{full, filepath.Clean(full)} {
		target, err := resolve(reading)
		if err != nil {
			return fmt.Errorf("%s cannot be followed: %w", path, err)
		}
		inside, err := filepath.Rel(root, target)
		if err != nil || !filepath.IsLocal(inside) {
			return errOutside(path)
		}
		// The name as written counts too, since a settings folder may be a link.
		written := strings.TrimPrefix(strings.TrimPrefix(reading, root+"/"), dir+"/")
		if namesSettings(inside) || namesSettings(written) {
			return fmt.Errorf("%s is part of Git's or an agent's settings", path)
		}
		if !isPlainOrNew(target) {
			return fmt.Errorf("%s is a folder, a special file or a hard link", path)
		}
	}
	return nil
}

func errOutside(path string) error { return fmt.Errorf("%s is outside its directory", path) }

// resolve follows the links in an absolute path whose last parts may not exist yet.
func resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	path = strings.TrimRight(path, "/")
	if _, err := os.Lstat(path); err == nil {
		return "", errors.New("it leads through a link to nothing")
	}
	parent, name := filepath.Split(path)
	if name == ".." {
		return "", errors.New("it leaves a folder that does not exist")
	}
	resolved, err = resolve(parent)
	return filepath.Join(resolved, name), err
}

// namesSettings ignores letter case, as some file systems do.
func namesSettings(path string) bool {
	return slices.ContainsFunc(strings.Split(strings.ToLower(path), "/"), func(name string) bool {
		return slices.Contains(settingsNames, name)
	})
}

// isPlainOrNew reports whether a change to the file can affect nothing else.
func isPlainOrNew(path string) bool {
	stat, err := os.Lstat(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return stat.Mode().IsRegular() && stat.Sys().(*syscall.Stat_t).Nlink == 1
}
