package install

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// TOMLServer is a TOML file that has `jobcar mcp` as the table [mcp_servers.jobcar].
// A new table also gets the lines in extra, which the user may then change.
func TOMLServer(path, harness, extra string) File { return File{path, tomlServer{harness, extra}} }

// tomlServer edits the file line by line, because no TOML library keeps a file's
// layout. It then parses the result, to check that nothing else has changed.
type tomlServer struct {
	harness string
	extra   string
}

const (
	serversTable = "mcp_servers"
	serverTable  = "[" + serversTable + "." + ServerName
)

var errLayout = errors.New("its " + serversTable + " are not laid out as one [table] each, which is all that jobcar edits")

// parseTOML returns jobcar's server, or nil, and the rest of the file as text that is
// equal for equal settings.
func parseTOML(text []byte) (ours *server, rest string, err error) {
	var all map[string]any
	err = toml.Unmarshal(text, &all)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, "", fmt.Errorf("it is not TOML: line %d: %w", line, err)
	} else if err != nil {
		return nil, "", fmt.Errorf("it is not TOML: %w", err)
	}
	servers, _ := all[serversTable].(map[string]any)
	if entry, found := servers[ServerName]; found {
		text, _ := toml.Marshal(entry)
		ours = &server{}
		_ = toml.Unmarshal(text, ours) // an entry of another shape is not jobcar's
	}
	delete(servers, ServerName)
	if len(servers) == 0 {
		delete(all, serversTable)
	}
	return ours, fmt.Sprint(all), nil
}

func (e tomlServer) command(text []byte) Command {
	if ours, _, _ := parseTOML(text); ours != nil {
		return ours.command(e.harness)
	}
	return nil
}

func (e tomlServer) add(text []byte, c Command) ([]byte, error) {
	ours, rest, err := parseTOML(text)
	wanted := c.server(e.harness)
	switch {
	case err != nil || ours != nil && ours.equal(wanted):
		return text, err
	case ours != nil && ours.command(e.harness) == nil:
		return nil, errForeignServer()
	}
	settings, err := toml.Marshal(wanted)
	if err != nil {
		return nil, err
	}
	newline := "\n"
	if bytes.Contains(text, []byte("\r\n")) {
		newline = "\r\n"
	}
	var edited string
	if ours != nil { // keep the settings that the user has added to the table
		edited = editTable(text, func(line string, header bool) string {
			name, _, _ := strings.Cut(line, "=")
			if name = strings.TrimSpace(name); name == "command" || name == "args" {
				return ""
			} else if header && strings.Contains(line, serverTable+"]") {
				return line + strings.ReplaceAll(string(settings), "\n", newline)
			}
			return line
		})
	} else {
		table := serverTable + "]\n" + string(settings) + e.extra
		if len(text) > 0 {
			table = "\n" + table
		}
		edited = string(text) + strings.ReplaceAll(table, "\n", newline)
	}
	if _, after, err := parseTOML([]byte(edited)); err != nil || after != rest || !slices.Equal(e.command([]byte(edited)), c) {
		return nil, errLayout
	}
	_, err = e.remove([]byte(edited)) // refuse an edit that uninstall could not undo
	return []byte(edited), err
}

func (e tomlServer) remove(text []byte) ([]byte, error) {
	_, rest, err := parseTOML(text)
	if err != nil || e.command(text) == nil {
		return text, err
	}
	edited := editTable(text, func(line string, _ bool) string {
		if kept := strings.TrimSpace(line); kept == "" || kept[0] == '#' { // a comment may belong to the next table
			return line
		}
		return ""
	})
	// Also remove the line break that add put before the table.
	before, _, _ := strings.Cut(string(text), serverTable)
	followsBlankLine := bytes.HasSuffix(toLF([]byte(before)), []byte("\n\n"))
	if strings.HasPrefix(edited, before) && (edited == before || followsBlankLine) {
		edited = strings.TrimSuffix(strings.TrimSuffix(before, "\n"), "\r") + edited[len(before):]
	}
	if ours, after, err := parseTOML([]byte(edited)); err != nil || after != rest || ours != nil {
		return nil, errLayout
	}
	return []byte(edited), nil
}

// editTable replaces each line of jobcar's table, and of the tables below it.
func editTable(text []byte, edit func(line string, header bool) string) string {
	var edited strings.Builder
	inside := false
	for line := range strings.Lines(string(text)) {
		trimmed := strings.TrimSpace(line)
		header := strings.HasPrefix(trimmed, "[")
		if header {
			inside = strings.HasPrefix(trimmed, serverTable+"]") || strings.HasPrefix(trimmed, serverTable+".")
		}
		if inside {
			line = edit(line, header)
		}
		edited.WriteString(line)
	}
	return edited.String()
}
