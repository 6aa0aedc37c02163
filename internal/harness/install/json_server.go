package install

import (
	"fmt"
	"slices"

	"github.com/tailscale/hujson"
)

func errForeignServer() error {
	return fmt.Errorf("it has an MCP server named %s that `jobcar install` did not add, so remove or rename that first", ServerName)
}

// JSONServer is a JSON file that lists `jobcar mcp` under "mcpServers". That list is at
// the top, or inside the objects that parents names, outermost first.
func JSONServer(path, harness string, parents ...string) File {
	return File{path, jsonServer{harness, parents}}
}

type jsonServer struct {
	harness string
	parents []string
}

// keys returns the names of the objects that lead to jobcar's server, and its own.
func (e jsonServer) keys() []string {
	return slices.Concat(e.parents, []string{"mcpServers", ServerName})
}

func (e jsonServer) entry(d *document) (found *hujson.Value) {
	in := d.top
	for _, key := range e.keys() {
		found = member(in, key)
		in = child[hujson.Object](in, key)
	}
	return found
}

func (e jsonServer) installed(d *document) Command {
	return decode[server](e.entry(d)).command(e.harness)
}

func (e jsonServer) command(text []byte) Command {
	if d, err := parseDocument(text); err == nil {
		return e.installed(d)
	}
	return nil
}

func (e jsonServer) add(text []byte, c Command) ([]byte, error) {
	d, err := parseDocument(text)
	wanted := c.server(e.harness)
	if err != nil || decode[server](e.entry(d)).equal(wanted) {
		return text, err
	}
	if e.entry(d) != nil && e.installed(d) == nil {
		return nil, errForeignServer()
	}
	entry := d.top
	depth := 1
	for _, key := range e.keys() {
		if entry, err = ensure[hujson.Object](d, entry, depth, key, "{}"); err != nil {
			return nil, err
		}
		depth++
	}
	d.set(entry, depth, "command", wanted.Command)
	d.set(entry, depth, "args", wanted.Args)
	return d.text(), nil
}

func (e jsonServer) remove(text []byte) ([]byte, error) {
	d, err := parseDocument(text)
	if err != nil || e.installed(d) == nil {
		return text, err
	}
	removeNested(d.top, e.keys())
	return d.text(), nil
}

// removeNested removes the member that keys lead to, and each object that this leaves empty.
func removeNested(in *hujson.Object, keys []string) (emptied bool) {
	if len(keys) > 1 && !removeNested(child[hujson.Object](in, keys[0]), keys[1:]) {
		return false
	}
	return pruneMembers(in, isNamed(keys[0]))
}
