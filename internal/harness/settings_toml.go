package harness

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// tomlServer is `jobcar mcp` among Codex's servers. No TOML library keeps a file
// as it was typed, so it is edited by lines, and parsed to see that nothing else changed.
type tomlServer struct{ harness Harness }

const (
	serversTable = "mcp_servers"
	serverTable  = "[" + serversTable + "." + serverName
)

var errLayout = errors.New("its " + serversTable + " are not laid out as one [table] each, which is all that jobcar edits")

// parseTOML returns jobcar's server, if there is one, and all else in a form to compare.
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
	if entry, found := servers[serverName]; found {
		text, _ := toml.Marshal(entry)
		ours = &server{}
		_ = toml.Unmarshal(text, ours) // one of another shape is somebody else's
	}
	delete(servers, serverName)
	if len(servers) == 0 {
		delete(all, serversTable)
	}
	return ours, fmt.Sprint(all), nil
}

func (e tomlServer) command(text []byte) Command {
	if ours, _, _ := parseTOML(text); ours != nil {
		return commandOf(e.harness, ours.Command, ours.Args)
	}
	return nil
}

func (e tomlServer) add(text []byte, c Command) ([]byte, error) {
	ours, rest, err := parseTOML(text)
	switch installed := e.command(text); {
	case err != nil || slices.Equal(installed, c):
		return text, err
	case ours != nil && installed == nil:
		return nil, errForeignServer()
	}
	settings, err := toml.Marshal(server{c[0], c.serverArgs(e.harness)})
	if err != nil {
		return nil, err
	}
	newline := "\n"
	if bytes.Contains(text, []byte("\r\n")) {
		newline = "\r\n"
	}
	var edited string
	if ours != nil { // the user may have added to it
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
		// Codex gives a server few variables, and a call one minute.
		table := serverTable + "]\n" + string(settings) + "tool_timeout_sec = 3600\n" +
			"env_vars = ['JOBCAR_HOME', 'XDG_STATE_HOME', 'JOBCAR_SERVER', 'JOBCAR_CREDS', 'JOBCAR_CONTEXT', 'JOBCAR_TRUSTED_BUS']\n"
		if len(text) > 0 {
			table = "\n" + table
		}
		edited = string(text) + strings.ReplaceAll(table, "\n", newline)
	}
	if _, after, err := parseTOML([]byte(edited)); err != nil || after != rest || !slices.Equal(e.command([]byte(edited)), c) {
		return nil, errLayout
	}
	_, err = e.remove([]byte(edited)) // nothing goes in that could not come out
	return []byte(edited), err
}

func (e tomlServer) remove(text []byte) ([]byte, error) {
	_, rest, err := parseTOML(text)
	if err != nil || e.command(text) == nil {
		return text, err
	}
	edited := editTable(text, func(line string, _ bool) string {
		if kept := strings.TrimSpace(line); kept == "" || kept[0] == '#' { // these may be about what follows
			return line
		}
		return ""
	})
	// The line break that add put first goes too.
	if before, _, _ := strings.Cut(string(text), serverTable); strings.HasPrefix(edited, before) && (edited == before || strings.HasSuffix(string(unix([]byte(before))), "\n\n")) {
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
