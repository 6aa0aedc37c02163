package harness

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

//go:embed adapters/*.ts adapters/jobcar/*.ts
var adapters embed.FS

const (
	pluginHeader = "// Written by `jobcar install`, which replaces it, and removed by `jobcar uninstall`.\n"
	// installedLine starts the line of bridge.ts that an install fills in.
	installedLine = "export const installed: Installed = "
)

type installed struct {
	Harness Harness `json:"harness"`
	Command Command `json:"command"`
}

// plugin is a file of TypeScript that is all jobcar's.
type plugin struct {
	harness Harness
	source  string
}

// imports lists the files under jobcar/ that each adapter needs. The bridge, which names the command, is first.
var imports = map[string][]string{
	"pi.ts":       {"bridge.ts", "shell.ts", "pi-shell.ts", "oh-my-pi-shell.ts"},
	"opencode.ts": {"bridge.ts", "shell.ts", "opencode-rules.ts"},
}

func pluginParts(h Harness, dir, source string) (parts []part) {
	for _, name := range imports[source] {
		parts = append(parts, part{filepath.Join(dir, "jobcar", name), plugin{h, "jobcar/" + name}})
	}
	return append(parts, part{filepath.Join(dir, "jobcar.ts"), plugin{h, source}})
}

// unix undoes what a checkout may have done to line ends.
func unix(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")) }

func isPlugin(text []byte) bool { return bytes.HasPrefix(unix(text), []byte(pluginHeader)) }

func (p plugin) add(text []byte, c Command) ([]byte, error) {
	if len(text) > 0 && !isPlugin(text) {
		return nil, errors.New("jobcar did not write it, so move it away first")
	}
	source, err := adapters.ReadFile("adapters/" + p.source)
	if before, rest, found := bytes.Cut(source, []byte(installedLine)); found {
		source = slices.Concat(before, []byte(installedLine), marshal.JSON.Encode(installed{p.harness, c}), rest[bytes.Index(rest, []byte(";\n")):])
	}
	if source = slices.Concat([]byte(pluginHeader), source); bytes.Equal(source, unix(text)) {
		return text, err
	}
	return source, err
}

func (plugin) remove(text []byte) ([]byte, error) {
	if isPlugin(text) {
		return nil, nil
	}
	return text, nil
}

func (plugin) command(text []byte) Command { return installedIn(text).Command }

// installedIn returns the zero value for a file that names no command.
func installedIn(text []byte) (found installed) {
	_, rest, _ := bytes.Cut(text, []byte(installedLine))
	if json.NewDecoder(bytes.NewReader(rest)).Decode(&found) != nil || len(found.Command) == 0 {
		return installed{}
	}
	return found
}

// checkPlace refuses files that are another harness's: one variable moves both pi's and oh-my-pi's.
func (h Harness) checkPlace(s Scope) error {
	bridge := h.parts(s)[0]
	if other := installedIn(bridge.text()).Harness; other != "" && other != h {
		return codec.InvalidArgument.Errorf("%s is the adapter of %s, and %s cannot share its directory; nothing was changed", bridge.path, other, h)
	}
	return nil
}
