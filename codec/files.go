package codec

import (
	"path"
	"slices"
	"strings"
)

// InputFile is a file that is given to a job in the request itself. At most one of
// Content, Data and Upload is set. With none, the file is empty.
type InputFile struct {
	// Name is its path under $JOBCAR_INPUTS, with slashes.
	Name       string `json:"name"`
	Content    string `json:"content,omitempty"`    // its bytes, as text
	Data       []byte `json:"data,omitempty"`       // its bytes
	Upload     string `json:"upload,omitempty"`     // the key under which it was sent in pieces
	Executable bool   `json:"executable,omitempty"` // it gets a run bit
}

// File is a file that a job has left under $JOBCAR_ARTIFACTS.
type File struct {
	// Name is its path under that folder, with slashes.
	Name       string `json:"name"`
	Size       int64  `json:"size"`                 // in bytes
	SHA256     string `json:"sha256"`               // in hexadecimal
	Executable bool   `json:"executable,omitempty"` // it has its run bit
}

// Fetched says what `jobcar fetch` has written.
type Fetched struct {
	JobID string `json:"job_id"`
	To    string `json:"to"`
	Files []File `json:"files"`
	// Omitted is the result's: what the job left that was not kept.
	Omitted string `json:"omitted,omitempty"`
}

// IsFileName reports whether name is a clean relative path that stays inside its folder.
func IsFileName(name string) bool {
	leaves := path.IsAbs(name) || name == ".." || strings.HasPrefix(name, "../")
	return !leaves && name != "." && name == path.Clean(name) && !strings.ContainsRune(name, 0)
}

func (p *StartParams) checkFiles() error {
	if slices.Contains(p.File, "") {
		return InvalidArgument.Errorf("file must not be an empty path; write . for the current directory")
	}
	seen := map[string]bool{}
	for _, f := range p.Files {
		inline := len(f.Content) + len(f.Data)
		switch {
		case !IsFileName(f.Name):
			return InvalidArgument.Errorf("files: the name %.100q must be a relative path such as data/a.csv, with no . or ..", f.Name)
		case seen[f.Name]:
			return InvalidArgument.Errorf("files: two are named %.100q", f.Name)
		case f.Content != "" && len(f.Data) > 0, f.Upload != "" && inline > 0:
			return InvalidArgument.Errorf("files: give only one of content, data and upload for %.100q", f.Name)
		}
		seen[f.Name] = true
	}
	return checkFolders(seen)
}

// checkFolders refuses the names of files of which one is inside another, such as a and a/b.
func checkFolders(names map[string]bool) error {
	for name := range names {
		for i := range len(name) {
			if name[i] == '/' && names[name[:i]] {
				return InvalidArgument.Errorf("files: %.100q would be both a file and a folder", name[:i])
			}
		}
	}
	return nil
}
