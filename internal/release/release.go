// Package release packages built programs for npm, Claude Code's marketplace and the MCP
// registry. The same programs always give the same bytes. It publishes nothing.
package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	name        = "jobcar"
	owner       = "jobcar"
	repository  = "https://github.com/" + owner + "/" + name
	license     = "MIT"
	description = "Background jobs for coding agents. Each result reaches its session once, and nobody polls."
)

type object = map[string]any

// Program is jobcar as built for one platform.
type Program struct {
	OS, Arch string // by Go's names
	Content  []byte
}

// Release is what goes into the packages.
type Release struct {
	Version  string
	Programs []Program
	License  []byte
	Readme   []byte
}

// Write puts every package into a directory.
func (r Release) Write(dir string) error {
	archives := r.npmPackages()
	archives[name+"_"+r.Version+"_claude-plugin.tar.gz"] = r.marketplace()
	for file, content := range archives {
		if err := content.write(filepath.Join(dir, file)); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "server.json"), r.registryEntry().content, 0o644)
}

type file struct {
	content    []byte
	executable bool
}

func jsonFile(value object) file {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		panic(err) // the values are this package's own
	}
	return file{content: append(text, '\n')}
}

// archive has files by their paths.
type archive map[string]file

func (a archive) write(path string) error {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	w := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(a)) {
		f := a[name]
		// A fixed time keeps the bytes the same. Some tools take zero for a fault.
		header := &tar.Header{Name: name, Size: int64(len(f.content)), Mode: 0o644, ModTime: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
		if f.executable {
			header.Mode = 0o755
		}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		if _, err := w.Write(f.content); err != nil {
			return err
		}
	}
	if err := errors.Join(w.Close(), zipped.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, packed.Bytes(), 0o644)
}
