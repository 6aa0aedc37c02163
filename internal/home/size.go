package home

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/marshal"
)

const (
	sizeCacheVersion = 1
	// A measurement is reused for this many times as long as it took, up to maxSizeAge. So
	// a large home's sidecars, however many, together spend little of their time on measuring.
	sizeReuseFactor = 50
	maxSizeAge      = 10 * time.Minute
)

// sizeCache is the latest measurement by any process.
type sizeCache struct {
	Version    int   `json:"v"`
	Bytes      int64 `json:"bytes"`
	ValidUntil int64 `json:"valid_until"` // in Unix milliseconds
}

func (h Home) sizeCacheFile() string { return filepath.Join(string(h), "size.cache") }

// CachedSize returns what Size last found in any process, unless that is too old.
func (h Home) CachedSize() (total int64, ok bool) {
	var cache sizeCache
	body, err := os.ReadFile(h.sizeCacheFile())
	if err != nil || marshal.UnpackVersioned(h.sizeCacheFile(), sizeCacheVersion, body, &cache) != nil {
		return 0, false
	}
	left := time.Until(time.UnixMilli(cache.ValidUntil))
	return cache.Bytes, left > 0 && left <= maxSizeAge // more is left if the clock has been set back
}

// Size returns the bytes of jobcar's state. It visits every file, until ctx ends.
func (h Home) Size(ctx context.Context) (total int64) {
	began := time.Now()
	add := func(_ string, entry fs.DirEntry, _ error) error {
		switch {
		case ctx.Err() != nil:
			return fs.SkipAll
		case entry == nil: // it was removed during the walk
		case entry.IsDir() && entry.Name() == WorkspaceDir:
			return fs.SkipDir // these are the jobs' own files
		default:
			if stat, err := entry.Info(); err == nil {
				total += stat.Size()
			}
		}
		return nil
	}
	for _, name := range ownDirs {
		_ = filepath.WalkDir(filepath.Join(string(h), name)+"/", add) // add returns no error
	}
	if ctx.Err() == nil {
		validFor := min(sizeReuseFactor*time.Since(began), maxSizeAge)
		cache := sizeCache{Version: sizeCacheVersion, Bytes: total, ValidUntil: time.Now().Add(validFor).UnixMilli()}
		_ = os.WriteFile(h.sizeCacheFile(), marshal.Pack(cache), 0o600) // without it, others measure for themselves
	}
	return total
}

// MinFreeBytes is the free disk space below which no job is started, because its
// result might not fit.
const MinFreeBytes = 1 << 20

// Free returns the bytes left on the home's disk.
func (h Home) Free() (int64, error) {
	var volume syscall.Statfs_t
	err := syscall.Statfs(string(h), &volume)
	return int64(volume.Bavail * uint64(volume.Bsize)), err
}
