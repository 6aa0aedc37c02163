package install

import (
	"fmt"
	"slices"

	"github.com/tailscale/hujson"
)

// server is an MCP server in a harness's settings.
type server struct {
	Command string   `json:"command" toml:"command"`
	Args    []string `json:"args"    toml:"args"`
}

func errForeignServer() error {
	return fmt.Errorf("it has an MCP server named %s that `jobcar install` did not add, so remove or rename that first", ServerName)
}

// JSONServer is a JSON file that lists `jobcar mcp` under "mcpServers".
func JSONServer(path, harness string) File { return File{path, jsonServer{harness}} }

type jsonServer struct{ harness string }

const serversKey = "mcpServers"

func (e jsonServer) installed(d *document) Command {
	s := decode[server](member(child[hujson.Object](d.top, serversKey), ServerName))
	return commandOf(e.harness, s.Command, s.Args)
}

func (e jsonServer) command(text []byte) Command {
	if d, err := parseDocument(text); err == nil {
		return e.installed(d)
	}
	return nil
}

func (e jsonServer) add(text []byte, c Command) ([]byte, error) {
	d, err := parseDocument(text)
	if err != nil || slices.Equal(e.installed(d), c) {
		return text, err
	}
	servers, err := ensure[hujson.Object](d, d.top, 1, serversKey, "{}")
	if err != nil {
		return nil, err
	}
	if member(servers, ServerName) != nil && e.installed(d) == nil {
		return nil, errForeignServer()
	}
	entry, err := ensure[hujson.Object](d, servers, 2, ServerName, "{}")
	if err != nil {
		return nil, err
	}
	d.set(entry, 3, "command", c[0])
	d.set(entry, 3, "args", c.serverArgs(e.harness))
	return d.text(), nil
}

func (e jsonServer) remove(text []byte) ([]byte, error) {
	d, err := parseDocument(text)
	if err != nil || e.installed(d) == nil {
		return text, err
	}
	if pruneMembers(child[hujson.Object](d.top, serversKey), isNamed(ServerName)) {
		pruneMembers(d.top, isNamed(serversKey))
	}
	return d.text(), nil
}
