package service

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// ProgramVariable names a jobcar binary. If it is set, a program that embeds jobcar
// launches its services from that binary, rather than by running itself again.
const ProgramVariable = "JOBCAR_PROGRAM"

// The environment and directory with which this program was initialised.
var (
	initialEnv    = os.Environ()
	initialDir, _ = os.Getwd()
)

// InitialDir returns the directory in which this program started, or "/" if that has gone.
// A program that embeds jobcar may need it to get through its initialisation again.
func InitialDir() string {
	if _, err := os.Stat(initialDir); err != nil {
		return "/"
	}
	return initialDir
}

// embedded reports whether this program is something other than the jobcar command.
func embedded() bool {
	build, known := debug.ReadBuildInfo()
	return !known || !strings.HasSuffix(build.Path, "/cmd/jobcar")
}

// FromThisProgram returns l with the executable that this program launches services from.
//
// When an embedding program is run again as a service, its own packages may be
// initialised before Define takes over. So it is given the environment and the
// directory with which its initialisation has already succeeded once.
func (l Launch) FromThisProgram() (Launch, error) {
	var err error
	if named := os.Getenv(ProgramVariable); named != "" && embedded() {
		path, err := exec.LookPath(named)
		if err != nil {
			return l, codec.InvalidArgument.Errorf("%s: %v", ProgramVariable, err)
		}
		l.Executable, err = filepath.Abs(path)
		return l, err
	}
	if embedded() {
		l.Env = slices.Concat(initialEnv, Inherit(BasicVariables, serviceVariables), l.Env)
		l.Dir = initialDir
	}
	l.Executable, err = proc.Executable()
	return l, err
}
