package worktree

import (
	"context"
	"strings"
)

// Git's modes of a file.
const (
	modeAbsent     = "000000"
	modeFile       = "100644"
	modeExecutable = "100755"
	modeLink       = "120000"
	modeSubmodule  = "160000"
)

// entry is one file of a git tree. Without a mode, it says that the name has no file.
type entry struct{ name, mode, id string }

func (e entry) exists() bool { return e.mode != "" }

func (e entry) isRegular() bool { return e.mode == modeFile || e.mode == modeExecutable }

// same compares two entries' modes and contents.
func (e entry) same(other entry) bool { return e.mode == other.mode && e.id == other.id }

func newEntry(name, mode, id string) entry {
	if mode == modeAbsent {
		return entry{name: name}
	}
	return entry{name: name, mode: mode, id: id}
}

// change is one file's difference between two trees. The names differ if it was renamed.
type change struct{ before, after entry }

// compare returns the changes between two trees. renames is git's flag for finding those, or not.
func (g git) compare(ctx context.Context, from, to, renames string) ([]change, error) {
	items, err := g.list(ctx, "diff-tree", "-r", "-z", "--raw", renames, from, to)
	var changes []change
	for err == nil && len(items) > 0 {
		// ":MODE MODE ID ID STATUS", the name, and for a rename the new name.
		fields := strings.Fields(strings.TrimPrefix(items[0], ":"))
		last := 1
		if strings.HasPrefix(fields[4], "R") {
			last = 2
		}
		changes = append(changes, change{newEntry(items[1], fields[0], fields[2]), newEntry(items[last], fields[1], fields[3])})
		items = items[last+1:]
	}
	return changes, err
}

// editTree puts entries in the index, and returns the id of its tree.
func (g git) editTree(ctx context.Context, entries []entry) (string, error) {
	var lines []string
	for _, e := range entries {
		lines = append(lines, e.mode+" "+e.id+"\t"+e.name)
	}
	if _, err := g.run(ctx, joinNUL(lines), "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	return g.run(ctx, "", "write-tree")
}

// entries returns the files of a tree, by name.
func (g git) entries(ctx context.Context, tree string) (map[string]entry, error) {
	items, err := g.list(ctx, "ls-tree", "-r", "-z", tree)
	if err != nil {
		return nil, err
	}
	entries := make(map[string]entry, len(items))
	for _, item := range items {
		// "MODE TYPE ID", a tab, and the name.
		head, name, _ := strings.Cut(item, "\t")
		fields := strings.Fields(head)
		entries[name] = newEntry(name, fields[0], fields[2])
	}
	return entries, nil
}
