package srt

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/toolcall"
)

// program is one that runs outside the sandbox, to set it up.
type program struct {
	name string
	// file is how the path of its real file ends.
	file string
	// remedy says how to get it.
	remedy string
}

var (
	srtProgram = program{"srt", "/sandbox-runtime/dist/cli.js", "npm install -g @anthropic-ai/sandbox-runtime"}
	srtNeeds   = []program{
		{"node", "/node", "install Node.js"},
		{"bwrap", "/bwrap", "install bubblewrap"},
		{"socat", "/socat", "install socat"},
		{"rg", "/rg", "install ripgrep"},
	}
)

// findPrograms fills in Program and Path. It uses nothing that a sandboxed command
// could have put on PATH, as in a project's node_modules/.bin.
func (p *Policy) findPrograms() (err error) {
	var trusted []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) && !p.canWrite(dir) && !p.canWrite(toolcall.RealPath(dir)) {
			trusted = append(trusted, dir)
		}
	}
	for _, needed := range srtNeeds {
		path, err := p.find(needed, trusted)
		if err != nil {
			return err
		}
		if dir := filepath.Dir(path); !slices.Contains(trusted, dir) {
			trusted = slices.Insert(trusted, 0, dir)
		}
	}
	p.Path = strings.Join(trusted, string(filepath.ListSeparator))
	p.Program, err = p.find(srtProgram, trusted)
	return err
}

// find looks on PATH. From a directory that is not trusted it takes only a link to the real program.
func (p *Policy) find(wanted program, trusted []string) (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(dir, wanted.name))
		if err != nil || !filepath.IsAbs(dir) {
			continue
		}
		target := toolcall.RealPath(path)
		switch {
		case p.canWrite(target):
		case slices.Contains(trusted, dir):
			return path, nil
		case strings.HasSuffix(target, wanted.file):
			return target, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH, or only where sandboxed commands can write (%s)", wanted.name, wanted.remedy)
}
