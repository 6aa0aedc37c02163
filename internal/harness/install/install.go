// Package install puts a harness's adapter into the harness's files, and takes it out.
//
// The files belong to the user. An edit leaves every byte that is not jobcar's as it
// was, and a plan that cannot edit one of the files changes none of them.
package install

import (
	"bytes"
	"os"
)

// ServerName is the name of `jobcar mcp` in a harness's settings.
const ServerName = "jobcar"

// Scope says whose settings an adapter is in: the user's, one project's, or the
// user's for one project, which are called local.
type Scope struct {
	User  bool
	Local bool
	Dir   string // the user's home directory, or the project's directory
	// Repository is set in a local scope that is inside one.
	Repository *Repository
}

func (s Scope) String() string {
	switch {
	case s.User:
		return "user"
	case s.Local:
		return "local"
	}
	return "project"
}

// Adapter is the set of files that connect one harness to jobcar, in one scope.
type Adapter struct {
	Harness string
	Scope   Scope
	// Files starts with the one that records the Command.
	Files []File
}

// File is one file of an adapter, and the way to edit it.
type File struct {
	path string
	editor
}

// editor adds jobcar's part to the text of a file, and removes it. Empty text stands
// for a file that does not exist.
type editor interface {
	add(text []byte, c Command) ([]byte, error)
	remove(text []byte) ([]byte, error)
	// command returns the installed Command, or nil if this file does not record it.
	command(text []byte) Command
}

// text returns the file's content, or nothing if it cannot be read. A plan reports that error.
func (f File) text() []byte {
	content, _ := os.ReadFile(f.path)
	return bytes.TrimPrefix(content, byteOrderMark)
}

// toLF replaces CRLF line ends, which a Git checkout may have written.
func toLF(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")) }
