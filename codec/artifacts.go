package codec

import "encoding/json"

// LeftOut is something under $JOBCAR_ARTIFACTS that was not kept.
type LeftOut struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// FileIndex is what artifact://ID points to. It is stored as JSON.
type FileIndex struct {
	Version int       `json:"v"`
	Files   []File    `json:"files"`
	LeftOut []LeftOut `json:"left_out,omitempty"`
}

const (
	// FileIndexVersion is the format of a FileIndex.
	FileIndexVersion = 1
	// MaxFileIndexBytes bounds the FileIndex that a sidecar reads into memory.
	MaxFileIndexBytes = 256 << 20
)

// ParseFileIndex reads a FileIndex, and refuses one of a newer format.
func ParseFileIndex(text []byte) (FileIndex, error) {
	var index FileIndex
	err := json.Unmarshal(text, &index)
	switch {
	case index.Version > FileIndexVersion:
		return index, Internal.Errorf("the list of files has format %d, which is newer than this jobcar reads; upgrade it", index.Version)
	case err != nil:
		return index, Internal.Errorf("the list of files cannot be read: %v", err)
	}
	return index, nil
}

// InlineFiles returns as many of a job's first files as travel with its result.
func InlineFiles(files []File) []File {
	const maxBytes = 32 << 10
	size := 0
	for i, file := range files {
		if size += file.EncodedSize(); size > maxBytes {
			return files[:i]
		}
	}
	return files
}

// EncodedSize returns about how many bytes the entry takes in a message.
func (f File) EncodedSize() int {
	const otherFields = 64
	return len(f.Name) + len(f.SHA256) + otherFields
}

// CountFiles returns how many files the job has, whether or not Files lists them all.
func (r *Result) CountFiles() int { return max(len(r.Files), r.FileCount) }

// FetchParams asks for a job's files to be written to a folder on the caller's machine.
type FetchParams struct {
	JobRef
	To    string `json:"to" required:"true" help:"the folder to write them in, which is made if need be"`
	Force bool   `json:"force,omitempty" help:"replace files that are already there"`
}
