package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/jobcar/jobcar/internal/job"

	bolt "go.etcd.io/bbolt"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
)

const (
	recordsBucket = "records" // job id to Record
	textsBucket   = "texts"   // job id to Text
	indexBucket   = "index"   // see indexKeys; to job id
	metaBucket    = "meta"    // the keys below, and the length of each list
)

const (
	versionKey = "version"
	orderKey   = "order"
	originKey  = "bus"
	// scrubbedKey is set while the file has no trace of a deleted record.
	scrubbedKey = "scrubbed"
)

// archive is the bbolt file that holds the records and their indexes.
type archive struct {
	db        *bolt.DB
	path      string
	lastOrder uint64
	// renamed says that the file has replaced another, which a power cut could still undo.
	renamed bool
}

func openArchive(dir home.Session, timeout time.Duration) (*archive, error) {
	// The last process may have died between a rename and its sync.
	a := &archive{path: dir.File(ArchiveFile), renamed: true}
	stat, err := os.Stat(a.path)
	absent := errors.Is(err, fs.ErrNotExist)
	if absent && neverWritten(dir.File(JournalFile)) {
		err = createArchive(a.path)
	} else if absent || err == nil && stat.Size() == 0 {
		err = a.damaged("it is empty or missing")
	}
	if err != nil {
		return nil, err
	}
	if err := a.guard(func() error { return a.open(timeout) }); err != nil {
		return nil, err
	}
	_ = os.Remove(a.path + draftSuffix) // that of a compaction which was cut short
	err = a.view(func(tx *bolt.Tx) error {
		a.lastOrder = uint64(number(tx, orderKey))
		return marshal.CheckVersion(a.path, int(number(tx, versionKey)), version)
	})
	if err != nil {
		return nil, errors.Join(err, a.db.Close())
	}
	return a, nil
}

// neverWritten reports whether a file is missing, empty or all zeros.
func neverWritten(path string) bool {
	data, err := os.ReadFile(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.Trim(data, "\x00")) == 0
}

// open waits for the file's lock. Its holder may replace the file meanwhile, by
// compacting it, and then it is the new one that must be opened.
func (a *archive) open(timeout time.Duration) error {
	for {
		var opened fs.FileInfo
		db, err := bolt.Open(a.path, 0o600, &bolt.Options{
			Timeout: timeout, FreelistType: bolt.FreelistMapType,
			OpenFile: func(path string, flags int, mode fs.FileMode) (*os.File, error) {
				file, err := os.OpenFile(path, flags&^os.O_CREATE, mode)
				if err == nil {
					opened, err = file.Stat()
				}
				return file, err
			},
		})
		if _, system := errors.AsType[*fs.PathError](err); system {
			return err
		} else if errors.Is(err, bolterrors.ErrTimeout) {
			return codec.Unavailable.Errorf("%s is open in another process", a.path)
		} else if err != nil {
			return a.damaged(err)
		}
		if current, err := os.Stat(a.path); err == nil && os.SameFile(opened, current) {
			a.db = db
			return nil
		}
		if err := db.Close(); err != nil {
			return err
		}
	}
}

// draftSuffix ends the name of an archive that is being built.
const draftSuffix = ".new"

// openDraft starts an empty archive beside path. It syncs only when asked to.
func openDraft(path string) (*bolt.DB, error) {
	_ = os.Remove(path + draftSuffix) // mostly there is none
	return bolt.Open(path+draftSuffix, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, FreelistType: bolt.FreelistMapType})
}

// createArchive builds the file under another name, so that one cut short is
// never taken for a damaged one.
func createArchive(path string) error {
	db, err := openDraft(path)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{recordsBucket, textsBucket, indexBucket, metaBucket} {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return errors.Join(setNumber(tx, versionKey, version), setNumber(tx, scrubbedKey, 1))
	})
	if err = errors.Join(err, db.Sync(), db.Close()); err != nil {
		return err
	}
	if err := os.Rename(path+draftSuffix, path); err != nil {
		return err
	}
	// Its name must be on disk before the journal's, or it would seem to have been lost.
	return home.Sync(filepath.Dir(path))
}

func (a *archive) damaged(cause any) error {
	return fmt.Errorf("%s is damaged (%v). Restore it, or move it and %s aside to start a new list of jobs; "+
		"published results are not in it, and will still be delivered", a.path, cause, JournalFile)
}

// guard turns the panics with which bbolt meets a damaged page into an error.
func (a *archive) guard(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = a.damaged(cause)
		}
	}()
	return do()
}

func (a *archive) view(read func(*bolt.Tx) error) error {
	return a.guard(func() error { return a.db.View(read) })
}

func (a *archive) update(write func(*bolt.Tx) error) error {
	if err := a.syncName(); err != nil {
		return err
	}
	return a.guard(func() error { return a.db.Update(write) })
}

func (a *archive) syncName() error {
	if !a.renamed {
		return nil
	}
	err := home.Sync(filepath.Dir(a.path))
	a.renamed = err != nil
	return err
}

func (a *archive) load(bucket, id string, into any) (found bool, err error) {
	err = a.view(func(tx *bolt.Tx) (err error) {
		found, err = a.decode(tx, bucket, id, into)
		return err
	})
	return found, err
}

func (a *archive) decode(tx *bolt.Tx, bucket, id string, into any) (bool, error) {
	stored := tx.Bucket([]byte(bucket)).Get([]byte(id))
	if stored == nil {
		return false, nil
	}
	if err := marshal.Unpack(stored, into); err != nil {
		return false, a.damaged(err)
	}
	return true, nil
}

func (a *archive) lookUp(key string) (id string, err error) {
	err = a.view(func(tx *bolt.Tx) error {
		id = string(tx.Bucket([]byte(indexBucket)).Get([]byte(key)))
		return nil
	})
	return id, err
}

func (a *archive) commit(changes map[string]change, lastOrder uint64) error {
	return a.update(func(tx *bolt.Tx) error {
		return errors.Join(a.apply(tx, changes), setNumber(tx, orderKey, int64(lastOrder)))
	})
}

// apply writes changes, and updates the index and the lengths of the lists to match.
func (a *archive) apply(tx *bolt.Tx, changes map[string]change) error {
	records := tx.Bucket([]byte(recordsBucket))
	texts := tx.Bucket([]byte(textsBucket))
	index := tx.Bucket([]byte(indexBucket))
	var failures []error
	collect := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			failures = append(failures, err)
		}
	}
	unconsumed := countUnconsumed(tx)
	growth := map[string]int64{}
	entries := map[string][]byte{}
	for _, id := range slices.Sorted(maps.Keys(changes)) {
		var old job.Record
		key := []byte(id)
		c := changes[id]
		found, err := a.decode(tx, recordsBucket, id, &old)
		collect(err)
		if found {
			for _, k := range indexKeys(&old) {
				collect(index.Delete([]byte(k)))
			}
			for _, list := range listsOf(&old) {
				growth[list]--
			}
			if isUnconsumed(&old) {
				unconsumed--
			}
		}
		if c.Record == nil {
			collect(records.Delete(key), texts.Delete(key), setNumber(tx, scrubbedKey, 0))
			continue
		}
		collect(records.Put(key, marshal.Pack(c.Record)))
		if c.Text != nil && !reflect.ValueOf(*c.Text).IsZero() {
			collect(texts.Put(key, marshal.Pack(c.Text)))
		}
		for _, k := range indexKeys(c.Record) {
			entries[k] = key
		}
		for _, list := range listsOf(c.Record) {
			growth[list]++
		}
		if isUnconsumed(c.Record) {
			unconsumed++
		}
	}
	// Sorted, because bbolt shifts the later keys of a page for each one that is inserted.
	for _, k := range slices.Sorted(maps.Keys(entries)) {
		collect(index.Put([]byte(k), entries[k]))
	}
	for list, n := range growth {
		collect(setNumber(tx, list, number(tx, list)+n))
	}
	collect(setUnconsumed(tx, unconsumed))
	return errors.Join(failures...)
}

func number(tx *bolt.Tx, key string) int64 {
	n, _ := strconv.ParseInt(string(tx.Bucket([]byte(metaBucket)).Get([]byte(key))), 10, 64) // absent is 0
	return n
}

func setNumber(tx *bolt.Tx, key string, n int64) error {
	meta := tx.Bucket([]byte(metaBucket))
	if n == 0 {
		return meta.Delete([]byte(key))
	}
	return meta.Put([]byte(key), strconv.AppendInt(nil, n, 10))
}
