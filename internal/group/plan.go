package group

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

const (
	planVersion = 1
	planSuffix  = ".plan"
)

// plan is all that is needed to start a group's jobs. It has their env, so it is kept no
// longer than it must be: until each has been spawned, or has been stored by whoever is to run it.
type plan struct {
	Version   int            `json:"v"`
	GroupID   string         `json:"group"`
	Owner     string         `json:"owner"`
	Ownerless bool           `json:"ownerless,omitempty"`
	Epoch     uint64         `json:"epoch"`
	Source    control.Source `json:"source"`

	Defaults protocol.StartRequest `json:"defaults"`
	Jobs     codec.JobLines        `json:"jobs"`
	JobIDs   []string              `json:"job_ids"` // in the order of Jobs
	// Snapshots has the attachments of each working tree, by snapshotKey.
	Snapshots map[string]map[string]protocol.Attachment `json:"snapshots,omitempty"`
	// Resumed has the job that a member resumes, by the member's index.
	Resumed map[int]resumedJob `json:"resumed,omitempty"`
}

// planDir is the directory that has a file for each plan.
type planDir string

func (d planDir) path(groupID string) string { return filepath.Join(string(d), groupID+planSuffix) }

// save returns once the plan is on disk.
func (d planDir) save(p *plan) error {
	if err := home.MakeDir(string(d)); err != nil {
		return err
	}
	return home.WriteFile(d.path(p.GroupID), marshal.Pack(p))
}

func (d planDir) remove(groupID string) error {
	if err := os.Remove(d.path(groupID)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// load returns every plan, and removes the files of saves that were cut short.
func (d planDir) load() ([]*plan, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var plans []*plan
	for _, entry := range entries {
		path := filepath.Join(string(d), entry.Name())
		if !strings.HasSuffix(path, planSuffix) {
			_ = os.Remove(path) // or else the next sidecar does
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		p := &plan{}
		if err := marshal.UnpackVersioned(path, planVersion, data, p); err != nil {
			return nil, err
		}
		plans = append(plans, p)
	}
	return plans, nil
}
