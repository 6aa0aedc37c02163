package keeper

import (
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ring"
)

// fingerprint holds checksums of the output and files that a job had when it ended.
// None of those is synced, so after a power cut the journal may have the job's
// exit status while they are missing or incomplete. Without this check, the result
// would wrongly say "completed".
type fingerprint struct {
	Output ring.Sum           `json:"output"`
	Files  map[string]fileSum `json:"files,omitempty"` // by path from the session's directory
	// Artifacts counts all the files in $JOBCAR_ARTIFACTS, also those that have no checksum here.
	Artifacts treeSize `json:"artifacts"`
}

type treeSize struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

type fileSum struct {
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc"`
}

// These limit the time that taking a fingerprint can add to a job.
const (
	maxSummedFiles    = 100
	maxSummedBytes    = 32 << 20
	maxCountedEntries = 100_000
)

// takeFingerprint reads a job's files. silent says that the job has no output.
func takeFingerprint(job home.Job, silent bool) *fingerprint {
	f := &fingerprint{Files: map[string]fileSum{}}
	if !silent {
		f.Output = ring.Checksum(job.Ring())
	}
	job = withLayout(job)
	paths := []string{job.Scratch(home.ResultFile), job.Scratch(home.HistoryFile), job.Scratch(home.MaskedHistoryFile), job.Scratch(home.AgentReportFile)}
	folder := job.Scratch(home.ArtifactsDir)
	if dir, err := os.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0); err == nil {
		names, _ := dir.Readdirnames(maxSummedFiles) // as many as can be read
		for _, name := range names {
			paths = append(paths, filepath.Join(folder, name))
		}
		_ = dir.Close()
		if len(names) > 0 {
			f.Artifacts = measureTree(folder)
		}
	}
	budget := int64(maxSummedBytes)
	for _, path := range paths {
		name, err := filepath.Rel(string(job.Session), path)
		if sum, read := sumFile(path, budget); read && err == nil {
			f.Files[name] = sum
			budget -= sum.Size
		}
	}
	return f
}

// withLayout sets Confined for a job whose files are in its writable folder.
func withLayout(job home.Job) home.Job {
	if _, err := os.Lstat(job.Scratch(home.WritableDir)); err == nil {
		job.Confined = true
	}
	return job
}

// measureTree counts the regular files under dir that can be seen.
func measureTree(dir string) (size treeSize) {
	entries := 0
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, _ error) error {
		if entries++; entry == nil || entries > maxCountedEntries {
			return filepath.SkipAll
		}
		if stat, _ := entry.Info(); stat != nil && stat.Mode().IsRegular() {
			size.Files++
			size.Bytes += stat.Size()
		}
		return nil
	})
	return size
}

// sumFile returns the checksum of a regular file of at most limit bytes. It skips any other.
func sumFile(path string, limit int64) (sum fileSum, read bool) {
	stat, err := os.Lstat(path)
	if err != nil || !stat.Mode().IsRegular() || stat.Size() > limit {
		return sum, false
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return sum, false
	}
	defer func() { _ = file.Close() }()
	crc := crc32.NewIEEE()
	size, err := io.Copy(crc, io.LimitReader(file, stat.Size()))
	return fileSum{Size: size, CRC: crc.Sum32()}, err == nil
}

// matches reports whether the output and files are still as they were.
func (f *fingerprint) matches(job home.Job) bool {
	for name, want := range f.Files {
		got, read := sumFile(job.Session.File(name), maxSummedBytes)
		if !read || got != want {
			return false
		}
	}
	if want := f.Artifacts; want.Files > 0 {
		got := measureTree(withLayout(job).Scratch(home.ArtifactsDir))
		if got.Files < want.Files || got.Bytes < want.Bytes {
			return false
		}
	}
	return f.Output.Matches(job.Ring())
}

// lostWithFiles is the outcome of a job whose fingerprint no longer matches.
func lostWithFiles(was codec.Outcome) *codec.Outcome {
	how := string(was.Cause)
	if was.ExitCode != nil {
		how = fmt.Sprintf("%s, exit code %d", how, *was.ExitCode)
	}
	return &codec.Outcome{Cause: codec.Lost, Detail: fmt.Sprintf(
		"it ended (%s), but some of its output or files are gone or changed, as after a power cut; it was not run again", how)}
}
