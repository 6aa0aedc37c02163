package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// npm may delete its packages at any time, so the npm package's launcher copies the
// program into KeptDir and runs it from there. `jobcar install` then makes a link to that
// copy, which adapters look for before they look on PATH.

// KeptDir holds those copies. It is relative to the user's home directory, and no
// variable moves it, since a harness need not pass variables on.
const KeptDir = ".local/share/jobcar"

const keptBin = KeptDir + "/bin"

// preferKept is the shell code that puts the link, if it works, first on PATH. Jobs inherit that.
const preferKept = `[ -x "$HOME/` + keptBin + "/" + Program + `" ] && PATH="$HOME/` + keptBin + `:$PATH"; `

// FindProgram returns the path of the program that an adapter runs by the name Program.
func FindProgram() (string, error) {
	userHome, err := os.UserHomeDir()
	if err != nil {
		return exec.LookPath(Program)
	}
	link := filepath.Join(userHome, keptBin, Program)
	if _, err := exec.LookPath(link); err == nil {
		return link, nil
	}
	onPath, err := exec.LookPath(Program)
	if err == nil && isKept(onPath, userHome) { // the launcher put it there, for this command only
		return "", fmt.Errorf("%s is missing", link)
	}
	return onPath, err
}

func isKept(program, userHome string) bool {
	return strings.HasPrefix(resolve(program), resolve(filepath.Join(userHome, KeptDir))+"/")
}

// Link plans to make adapters run a program, if that is a copy in KeptDir. It also does so
// for any other program once the link exists, so that an older copy cannot hide an upgrade.
func Link(program string) Plan {
	userHome, err := os.UserHomeDir()
	if err != nil {
		return nil // there is no KeptDir
	}
	program = resolve(program)
	change := Change{Path: filepath.Join(userHome, keptBin, Program), Action: "create", linkTo: program}
	switch {
	case resolve(change.Path) == program:
		change.Action = unchanged
	case isLink(change.Path):
		change.Action = "update"
	case !isKept(program, userHome):
		return nil
	}
	return Plan{change}
}

// replaceLink makes a symbolic link atomically, since a hook may run it at any moment.
func replaceLink(path, target string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temporary := path + ".tmp"
	if err := os.Remove(temporary); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Symlink(target, temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
