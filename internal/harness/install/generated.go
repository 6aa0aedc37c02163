package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// The files here are written whole by jobcar. Each carries a mark that says so, and a
// file without the mark is never replaced or removed.

var errNotOurs = errors.New("jobcar did not write it, so move it away first")

// overwrite returns wanted, unless the file has that already, apart from its line ends.
func overwrite(text, wanted []byte) []byte {
	if bytes.Equal(toLF(text), wanted) {
		return text
	}
	return wanted
}

const (
	pluginHeader = "// Written by `jobcar install`, which replaces it, and removed by `jobcar uninstall`.\n"
	// installedLine starts the line of a plugin's source that install fills in.
	installedLine = "export const installed: Installed = "
)

// installed is the value on a plugin's installedLine.
type installed struct {
	Harness string  `json:"harness"`
	Command Command `json:"command"`
}

// Plugin is a TypeScript file with the given source.
func Plugin(path, harness string, source []byte) File { return File{path, plugin{harness, source}} }

type plugin struct {
	harness string
	source  []byte
}

func isPlugin(text []byte) bool { return bytes.HasPrefix(toLF(text), []byte(pluginHeader)) }

func (p plugin) add(text []byte, c Command) ([]byte, error) {
	if len(text) > 0 && !isPlugin(text) {
		return nil, errNotOurs
	}
	return overwrite(text, slices.Concat([]byte(pluginHeader), FillIn(p.source, p.harness, c))), nil
}

// FillIn returns a plugin's source with its harness and command, if it has a line for them.
func FillIn(source []byte, harness string, c Command) []byte {
	before, rest, found := bytes.Cut(source, []byte(installedLine))
	if !found {
		return source
	}
	value := marshal.JSON.Encode(installed{harness, c.argv()})
	after := rest[bytes.Index(rest, []byte(";\n")):]
	return slices.Concat(before, []byte(installedLine), value, after)
}

func (plugin) remove(text []byte) ([]byte, error) {
	if isPlugin(text) {
		return nil, nil
	}
	return text, nil
}

func (plugin) command(text []byte) Command { return withoutScript(installedIn(text).Command) }

// installedIn returns the zero value for a file that names no command.
func installedIn(text []byte) (found installed) {
	_, rest, _ := bytes.Cut(text, []byte(installedLine))
	if json.NewDecoder(bytes.NewReader(rest)).Decode(&found) != nil || len(found.Command) == 0 {
		return installed{}
	}
	return found
}

// checkNotShared refuses files that belong to another harness's adapter. That can
// happen because pi and oh-my-pi take their directory from the same variable.
func (a Adapter) checkNotShared() error {
	if len(a.Files) == 0 {
		return nil
	}
	first := a.Files[0]
	if other := installedIn(first.text()).Harness; other != "" && other != a.Harness {
		return codec.InvalidArgument.Errorf("%s is the adapter of %s, and %s cannot share its directory; nothing was changed", first.path, other, a.Harness)
	}
	return nil
}

// Manifest is a JSON file with one member, which is given as JSON text, and a description.
func Manifest(path, member, description string) File {
	return File{path, manifest{member, description}}
}

type manifest struct {
	member      string
	description string
}

const manifestMark = "Written by `jobcar install`."

func isManifest(text []byte) bool { return bytes.Contains(text, []byte(manifestMark)) }

func (m manifest) add(text []byte, _ Command) ([]byte, error) {
	if len(text) > 0 && !isManifest(text) {
		return nil, errNotOurs
	}
	wanted := fmt.Appendf(nil, "{\n  %s,\n  \"description\": %q\n}\n", m.member, m.description+" "+manifestMark)
	return overwrite(text, wanted), nil
}

func (manifest) remove(text []byte) ([]byte, error) {
	if isManifest(text) {
		return nil, nil
	}
	return text, nil
}

func (manifest) command([]byte) Command { return nil }
