package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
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
	busKey     = "bus"
)

type archive struct {
	db        *bolt.DB
	path      string
	lastOrder uint64
}

func openArchive(dir home.Session, patience time.Duration) (*archive, error) {
	a := &archive{path: dir.File(ArchiveFile)}
	stat, err := os.Stat(a.path)
	if _, noJournal := os.Stat(dir.File(JournalFile)); errors.Is(err, fs.ErrNotExist) && noJournal != nil {
		err = createArchive(a.path)
	} else if errors.Is(err, fs.ErrNotExist) || err == nil && stat.Size() == 0 {
		err = a.damaged("it is empty or missing")
	}
	if err != nil {
		return nil, err
	}
	err = a.guard(func() (err error) {
		a.db, err = bolt.Open(a.path, 0o600, &bolt.Options{Timeout: patience, FreelistType: bolt.FreelistMapType})
		if _, system := errors.AsType[*fs.PathError](err); err == nil || system {
			return err
		} else if errors.Is(err, bolterrors.ErrTimeout) {
			return codec.Unavailable.Errorf("%s is open in another process", a.path)
		}
		return a.damaged(err)
	})
	if err != nil {
		return nil, err
	}
	err = a.view(func(tx *bolt.Tx) error {
		a.lastOrder = uint64(number(tx, orderKey))
		return codec.CheckVersion(a.path, int(number(tx, versionKey)), version)
	})
	if err != nil {
		return nil, errors.Join(err, a.db.Close())
	}
	return a, nil
}

// createArchive builds the file under another name, so that one cut short is
// never taken for a damaged one.
func createArchive(path string) error {
	draft := path + ".new"
	_ = os.Remove(draft)
	db, err := bolt.Open(draft, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{recordsBucket, textsBucket, indexBucket, metaBucket} {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return setNumber(tx, versionKey, version)
	})
	if err = errors.Join(err, db.Sync(), db.Close()); err != nil {
		return err
	}
	return os.Rename(draft, path)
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
	return a.guard(func() error { return a.db.Update(write) })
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
	if err := codec.Unpack(stored, into); err != nil {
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

func (a *archive) apply(tx *bolt.Tx, changes map[string]change) error {
	records, texts, index := tx.Bucket([]byte(recordsBucket)), tx.Bucket([]byte(textsBucket)), tx.Bucket([]byte(indexBucket))
	var failures []error
	note := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			failures = append(failures, err)
		}
	}
	growth, entries := map[string]int64{}, map[string][]byte{}
	for _, id := range slices.Sorted(maps.Keys(changes)) {
		var old Record
		key, c := []byte(id), changes[id]
		found, err := a.decode(tx, recordsBucket, id, &old)
		if note(err); found {
			for _, k := range indexKeys(&old) {
				note(index.Delete([]byte(k)))
			}
			for _, list := range listsOf(&old) {
				growth[list]--
			}
		}
		if c.Record == nil {
			note(records.Delete(key), texts.Delete(key))
			continue
		}
		note(records.Put(key, codec.Pack(c.Record)))
		if c.Text != nil && !reflect.ValueOf(*c.Text).IsZero() {
			note(texts.Put(key, codec.Pack(c.Text)))
		}
		for _, k := range indexKeys(c.Record) {
			entries[k] = key
		}
		for _, list := range listsOf(c.Record) {
			growth[list]++
		}
	}
	// In any other order, each would move all those put after it in its page.
	for _, k := range slices.Sorted(maps.Keys(entries)) {
		note(index.Put([]byte(k), entries[k]))
	}
	for list, n := range growth {
		note(setNumber(tx, list, number(tx, list)+n))
	}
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

// scrub overwrites the pages that deleted records have left.
func (a *archive) scrub() error {
	// An empty commit lets go of the pages that the one before it had to keep.
	if err := a.update(func(*bolt.Tx) error { return nil }); err != nil {
		return err
	}
	file, err := os.OpenFile(a.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	err = a.update(func(tx *bolt.Tx) error {
		size := a.db.Info().PageSize
		zeros, was := make([]byte, size), make([]byte, size)
		for id := 2; ; id++ {
			page, err := tx.Page(id)
			if page == nil || err != nil {
				return err
			}
			if page.Type != "free" {
				continue
			}
			if _, err := file.ReadAt(was, int64(id*size)); err == nil && !bytes.Equal(was, zeros) {
				if _, err := file.WriteAt(zeros, int64(id*size)); err != nil {
					return err
				}
			}
		}
	})
	return errors.Join(err, file.Close())
}
