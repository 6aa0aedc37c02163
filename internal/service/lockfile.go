package service

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"

	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/version"
)

// holderRecord is the content of a slot's lock file: JSON, padded to holderRecordSize.
type holderRecord struct {
	proc.ID
	// Inode is the lock file's own inode. In a copy of the file it no longer matches.
	Inode uint64 `json:"inode,omitempty"`
	// Release is the holder's version.
	Release string `json:"release,omitempty"`
}

const holderRecordSize = 128

// readHolder returns the process that a lock file names, and whether the file is a copy.
func readHolder(lockFile *os.File) (id proc.ID, copied bool) {
	record := readRecord(lockFile)
	return record.ID, record.Inode != 0 && record.Inode != inodeOf(lockFile)
}

// readRecord returns the zero record if the file has none.
func readRecord(lockFile *os.File) holderRecord {
	text := make([]byte, holderRecordSize)
	n, _ := lockFile.ReadAt(text, 0) // a new file is shorter
	var record holderRecord
	if json.Unmarshal(text[:n], &record) != nil {
		return holderRecord{}
	}
	return record
}

// writeHolder overwrites the record in place, which works even on a full disk.
func writeHolder(lockFile *os.File, id proc.ID) error {
	record := holderRecord{ID: id, Inode: inodeOf(lockFile), Release: version.Release}
	if len(marshal.JSON.Encode(record)) >= holderRecordSize {
		record.Release = ""
	}
	text := marshal.JSON.Encode(record)
	_, err := lockFile.WriteAt(fmt.Appendf(nil, "%-*s\n", holderRecordSize-1, text), 0)
	return err
}

// inodeOf returns 0 if the inode is unknown.
func inodeOf(file *os.File) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Fstat(int(file.Fd()), &stat)
	return stat.Ino
}
