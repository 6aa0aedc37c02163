package worktree

import (
	"encoding/binary"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

const (
	manifestVersion = 1
	maxManifest     = 16 << 20
)

// Manifest describes a snapshot. A difference is its manifest's length in four bytes,
// the manifest in MessagePack, and a thin git pack of the objects that the base lacks.
type Manifest struct {
	Version int    `json:"v"`
	Format  string `json:"format"`           // of git's objects: sha1 or sha256
	Base    string `json:"base"`             // the id of the base
	Tree    string `json:"tree"`             // the files
	Head    string `json:"head,omitempty"`   // the caller's commit, if there is one
	Branch  string `json:"branch,omitempty"` // the full name of its ref, unless HEAD is detached
	Subdir  string `json:"subdir"`           // where the job starts
	// Excludes holds the caller's ignore patterns that are not in the tree.
	Excludes string            `json:"excludes,omitempty"`
	Config   map[string]string `json:"config,omitempty"` // see carriedConfig
}

func (m *Manifest) encode() []byte {
	body := marshal.Pack(m)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

var errDamaged = codec.InvalidArgument.Errorf("the snapshot of the repository is damaged")

// ReadManifest reads the start of a difference, and leaves r at its pack.
func ReadManifest(r io.Reader) (Manifest, error) {
	var m Manifest
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil || size > maxManifest {
		return m, errDamaged
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return m, errDamaged
	}
	if err := marshal.UnpackVersioned("the snapshot of the repository", manifestVersion, body, &m); err != nil {
		return m, err
	}
	if !m.isValid() {
		return m, errDamaged
	}
	return m, nil
}

var (
	objectID = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)
	baseID   = regexp.MustCompile(`^[0-9A-Za-z]{1,64}$`)
)

// isValid checks what becomes a path, an argument or a setting: the manifest may come from another machine.
func (m *Manifest) isValid() bool {
	for key := range m.Config {
		if !slices.Contains(carriedConfig, key) {
			return false
		}
	}
	switch {
	case m.Format != "sha1" && m.Format != "sha256":
		return false
	case m.Head != "" && !objectID.MatchString(m.Head):
		return false
	case m.Branch == "" && m.Head == "":
		return false
	case m.Branch != "" && (!strings.HasPrefix(m.Branch, "refs/") || strings.Contains(m.Branch, "..")):
		return false
	}
	return baseID.MatchString(m.Base) && objectID.MatchString(m.Tree) && filepath.IsLocal(m.Subdir)
}
