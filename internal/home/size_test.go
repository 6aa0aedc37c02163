package home

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/jobcar/jobcar/internal/marshal"
)

func TestOnlyAFinishedMeasurementIsCached(t *testing.T) {
	h := Home(t.TempDir())
	dir, err := h.Create("a")
	check(t, err)
	check(t, os.WriteFile(dir.File("file"), make([]byte, 1000), 0o600))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	h.Size(cancelled)
	if _, err := os.Stat(h.sizeCacheFile()); err == nil {
		t.Fatal("a measurement that was cut short is cached")
	}
	total := h.Size(t.Context())
	if cached, _ := h.CachedSize(); total < 1000 || cached != total {
		t.Fatalf("measured %d, and cached %d", total, cached)
	}
}

func TestWhichCachedSizesAreUsed(t *testing.T) {
	validFor := func(version int, d time.Duration) []byte {
		return marshal.Pack(sizeCache{Version: version, Bytes: 1, ValidUntil: time.Now().Add(d).UnixMilli()})
	}
	fresh := validFor(sizeCacheVersion, maxSizeAge)
	for name, body := range map[string][]byte{
		"fresh":                  fresh,
		"expired":                validFor(sizeCacheVersion, -time.Second),
		"the clock was set back": validFor(sizeCacheVersion, 24*time.Hour),
		"newer":                  validFor(sizeCacheVersion+1, maxSizeAge),
		"half written":           fresh[:len(fresh)/2],
		"empty":                  nil,
	} {
		h := Home(t.TempDir())
		check(t, os.WriteFile(h.sizeCacheFile(), body, 0o600))
		if _, used := h.CachedSize(); used != (name == "fresh") {
			t.Errorf("%s: used is %v", name, used)
		}
	}
}
