package broker

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/subjects"
)

// The server leaves a purged or expired message in its block file until most of
// that block has been removed, and its own secure delete rewrites the block once for
// each message. So the broker erases them all in one pass, after the server has stopped.

// scrubbed lists the streams that hold jobs' commands, input or output.
var scrubbed = []subjects.Stream{subjects.ResultStream, subjects.DeadStream, subjects.PoolStream, subjects.QueuedStream}

// tempBlock is where a block is rewritten. The server does not mistake this name for a block's.
const tempBlock = "scrubbed.tmp"

// stopAndScrub shuts the server down, and erases its removed messages from its files.
func stopAndScrub(srv *server.Server, slot service.Slot, address bus.Address) error {
	// The states may be out of date by the time the server stops. That is safe, because a removed message never comes back.
	states, err := streamStates(srv, address)
	srv.Shutdown()
	srv.WaitForShutdown()
	for stream, state := range states {
		dir := filepath.Join(streamsDir(slot), string(stream), "msgs")
		err = errors.Join(err, scrubStream(dir, stream, state))
	}
	return err
}

func streamStates(srv *server.Server, address bus.Address) (map[subjects.Stream]jetstream.StreamState, error) {
	conn, err := nats.Connect("", nats.InProcessServer(srv), nats.UserInfo(address.User, address.Password), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	states := map[subjects.Stream]jetstream.StreamState{}
	for _, name := range scrubbed {
		stream, err := js.Stream(ctx, string(name))
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		} else if err != nil {
			return states, err
		}
		info, err := stream.Info(ctx, jetstream.WithDeletedDetails(true))
		if err != nil {
			return states, err
		}
		states[name] = info.State
	}
	return states, nil
}

func scrubStream(dir string, stream subjects.Stream, state jetstream.StreamState) error {
	slices.Sort(state.Deleted)
	removed := func(seq uint64) bool {
		_, deleted := slices.BinarySearch(state.Deleted, seq)
		return seq < state.FirstSeq || deleted
	}
	_ = os.Remove(filepath.Join(dir, tempBlock)) // there is one only after a crash
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if number, isBlock := strings.CutSuffix(entry.Name(), ".blk"); isBlock {
			err = errors.Join(err, scrubBlock(path, string(stream)+"-"+number, removed))
		}
	}
	return err
}

// scrubBlock rewrites one block file without its removed messages.
func scrubBlock(path, hashKey string, removed func(seq uint64) bool) error {
	block, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	key := sha256.Sum256([]byte(hashKey))
	hasher, err := highwayhash.New64(key[:])
	if err != nil {
		return err
	}
	clean, err := withoutRemoved(block, hasher, removed)
	if err != nil {
		return fmt.Errorf("%s is left as it is: %w", path, err)
	} else if len(clean) == len(block) {
		return nil
	}
	// The server's index describes the old block, so remove it. The server then rebuilds it from the blocks.
	dir := filepath.Dir(path)
	if err := errors.Join(os.RemoveAll(filepath.Join(dir, indexFile)), home.Sync(dir)); err != nil {
		return err
	}
	temp := filepath.Join(dir, tempBlock)
	if err := home.CreateFile(temp, clean); err != nil {
		return err
	}
	return errors.Join(os.Rename(temp, path), home.Sync(dir))
}

// A block is a series of records, as the server's filestore.go writes them:
//
//	length u32 | sequence u64 | time u64 | subject length u16 | subject | [header length u32 | header] | body | hash u64
const (
	recordHeaderSize = 22
	recordHashSize   = 8
	hasHeaderBit     = 1 << 31 // of the length
	erasedBit        = 1 << 63 // of the sequence
	tombstoneBit     = 1 << 62
	headerLenSize    = 4
)

var errUnknownRecord = errors.New("it has a record that is damaged, or of an unknown format")

// withoutRemoved replaces each removed message with the empty record that the server
// itself writes for an erased message. It verifies every record's hash, so it
// refuses a block in a format that it does not understand.
func withoutRemoved(block []byte, hasher hash.Hash64, removed func(seq uint64) bool) (clean []byte, err error) {
	order := binary.LittleEndian
	for len(block) > 0 {
		if len(block) < recordHeaderSize+recordHashSize {
			return nil, errUnknownRecord
		}
		length := int(order.Uint32(block) &^ hasHeaderBit)
		subjectEnd := recordHeaderSize + int(order.Uint16(block[20:]))
		content := subjectEnd
		if order.Uint32(block)&hasHeaderBit != 0 {
			content += headerLenSize
		}
		if length > len(block) || content > length-recordHashSize {
			return nil, errUnknownRecord
		}
		record := block[:length]
		block = block[length:]
		hashStart := length - recordHashSize
		// The hash covers the sequence and time, the subject, and the content.
		sum := hashOf(hasher, record[4:20], record[recordHeaderSize:subjectEnd], record[content:hashStart])
		if !bytes.Equal(sum, record[hashStart:]) {
			return nil, errUnknownRecord
		}
		if seq := order.Uint64(record[4:]); seq&tombstoneBit == 0 && (seq&erasedBit != 0 || removed(seq)) {
			record = make([]byte, recordHeaderSize)
			order.PutUint32(record, recordHeaderSize+recordHashSize)
			order.PutUint64(record[4:], seq|erasedBit)
			record = append(record, hashOf(hasher, record[4:20])...)
		}
		clean = append(clean, record...)
	}
	return clean, nil
}

func hashOf(hasher hash.Hash64, parts ...[]byte) []byte {
	hasher.Reset()
	for _, part := range parts {
		_, _ = hasher.Write(part) // never fails
	}
	return hasher.Sum(nil)
}
