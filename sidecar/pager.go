package sidecar

import (
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

// pager cuts one piece out of an artifact, so that a large one streams.
type pager struct{ offset, limit int64 }

func (p pager) text(whole string) (*codec.Text, error) {
	return p.cut(strings.NewReader(whole), int64(len(whole)), false)
}

func (p pager) file(rec store.Record, path string, binary bool) (*codec.Text, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, gone(rec, err)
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

// answers keeps a few computed texts while they are being read. Computing one
// again for each piece would take time that grows with the square of its size.
type answers struct {
	mu   sync.Mutex
	open map[string]*answer
}

type answer struct{ text string }

func (a *answers) page(key string, p pager, compute func() (string, error)) (*codec.Text, error) {
	const most, patience = 4, time.Minute
	a.mu.Lock()
	kept := a.open[key]
	a.mu.Unlock()
	if kept == nil || p.offset == 0 {
		text, err := compute()
		if err != nil {
			return nil, err
		}
		kept = &answer{text}
	}
	piece, err := p.text(kept.text)
	drop := func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.open[key] == kept {
			delete(a.open, key)
		}
	}
	if err != nil || piece.NextOffset == piece.Size {
		drop()
		return piece, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open[key] != kept && len(a.open) < most {
		a.open[key] = kept
		time.AfterFunc(patience, drop) // its reader may never finish
	}
	return piece, nil
}
