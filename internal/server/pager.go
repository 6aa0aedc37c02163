package server

import (
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/screen"
)

// pager cuts one piece out of an artifact, so that a large one can be streamed.
type pager struct{ offset, limit int64 }

func (p pager) text(whole string) (*codec.Text, error) {
	return p.cut(strings.NewReader(whole), int64(len(whole)), false)
}

func (p pager) file(rec job.Record, path string, binary bool) (*codec.Text, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, explainMissing(rec, err)
	}
	defer func() { _ = file.Close() }()
	stat, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return p.cut(file, stat.Size(), binary)
}

func (p pager) cut(whole io.ReaderAt, size int64, binary bool) (*codec.Text, error) {
	offset := min(p.offset, size)
	data := make([]byte, min(p.limit, size-offset))
	if n, err := whole.ReadAt(data, offset); n < len(data) {
		return nil, err
	}
	if binary {
		return &codec.Text{Data: data, Size: size, NextOffset: offset + int64(len(data))}, nil
	}
	if offset+int64(len(data)) < size {
		data = data[:screen.WholeRunes(data)]
	}
	return &codec.Text{Content: string(data), Size: size, NextOffset: offset + int64(len(data))}, nil
}

// textCache keeps a few computed texts while they are being read. Computing one again
// for each piece would take time that grows with the square of its size.
type textCache struct {
	mu    sync.Mutex // no other lock is taken under it
	texts map[string]*string
}

func newTextCache() *textCache { return &textCache{texts: map[string]*string{}} }

// page returns a piece of the text that key names. The first piece always computes it anew.
func (c *textCache) page(key string, p pager, compute func() (string, error)) (*codec.Text, error) {
	const maxTexts, keepFor = 4, time.Minute
	c.mu.Lock()
	text := c.texts[key]
	c.mu.Unlock()
	if text == nil || p.offset == 0 {
		computed, err := compute()
		if err != nil {
			return nil, err
		}
		text = &computed
	}
	piece, err := p.text(*text)
	if err != nil || piece.NextOffset == piece.Size {
		c.drop(key, text)
		return piece, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.texts[key] != text && len(c.texts) < maxTexts {
		c.texts[key] = text
		time.AfterFunc(keepFor, func() { c.drop(key, text) }) // its reader may never finish
	}
	return piece, nil
}

func (c *textCache) drop(key string, text *string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.texts[key] == text {
		delete(c.texts, key)
	}
}
