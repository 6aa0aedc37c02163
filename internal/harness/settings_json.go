package harness

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/tailscale/hujson"
)

// server is an MCP server in a harness's settings.
type server struct {
	Command string   `json:"command" toml:"command"`
	Args    []string `json:"args"    toml:"args"`
}

func errForeignServer() error {
	return fmt.Errorf("it has an MCP server named %s that `jobcar install` did not add, so remove or rename that first", serverName)
}

// jsonServer is `jobcar mcp` among Claude Code's servers.
type jsonServer struct{ harness Harness }

const serversKey = "mcpServers"

func (e jsonServer) installed(d *document) Command {
	s := decode[server](member(child[hujson.Object](d.top, serversKey), serverName))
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
	} else if member(servers, serverName) != nil && e.installed(d) == nil {
		return nil, errForeignServer()
	}
	entry, err := ensure[hujson.Object](d, servers, 2, serverName, "{}")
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
	if pruneMembers(child[hujson.Object](d.top, serversKey), isNamed(serverName)) {
		pruneMembers(d.top, isNamed(serversKey))
	}
	return d.text(), nil
}

// jsonHooks is `jobcar hook` in the form that Claude Code and Codex share.
type jsonHooks struct{ harness Harness }

const hooksKey = "hooks"

type hookGroup struct {
	Matcher string        `json:"matcher,omitempty"`
	Hooks   []hookCommand `json:"hooks"`
}

type hookCommand struct {
	Type         string `json:"type"`
	Command      string `json:"command"`
	Timeout      int    `json:"timeout,omitempty"` // in seconds
	Async        bool   `json:"async,omitempty"`
	AsyncRewake  bool   `json:"asyncRewake,omitempty"`
	ContextLimit int    `json:"additionalContextLimit,omitempty"`
}

func (e jsonHooks) wanted(c Command) map[string]hookGroup {
	const week = 7 * 24 * 60 * 60
	plain := hookCommand{Type: "command", Command: shellescape.QuoteCommand(c) + " hook " + string(e.harness)}
	held := plain
	waiter := plain
	talking := plain
	held.Timeout = int((longestHold + 3*startPatience).Seconds())
	waiter.Command = plain.Command + wakeFlag
	waiter.Timeout = week
	of := func(hooks ...hookCommand) hookGroup { return hookGroup{Hooks: hooks} }
	if e.harness == Codex {
		waiter.Async = true
		talking.ContextLimit = hookChars // or it cuts a long result short
		return map[string]hookGroup{
			promptSubmit: of(talking), postToolUse: of(talking), stop: of(plain, waiter), subagentStop: of(held), sessionEnd: of(plain),
			permissionRequest: {startingTools, []hookCommand{plain}},
		}
	}
	waiter.AsyncRewake = true
	return map[string]hookGroup{
		sessionStart: of(plain, waiter), promptSubmit: of(plain), preToolUse: {toolPrefix + ".*", []hookCommand{plain}},
		postToolBatch: of(plain), stop: of(waiter), subagentStop: of(held), sessionEnd: of(plain),
	}
}

const wakeFlag = " --wake"

func (e jsonHooks) isOurs(h hookCommand) bool {
	program, isHook := strings.CutSuffix(strings.TrimSuffix(h.Command, wakeFlag), " hook "+string(e.harness))
	return isHook && strings.Contains(program, serverName)
}

func (jsonHooks) command([]byte) Command { return nil }

// installed returns jobcar's hooks, by event.
func (e jsonHooks) installed(d *document) map[string]hookGroup {
	ours := map[string]hookGroup{}
	for event, groups := range decode[map[string][]hookGroup](member(d.top, hooksKey)) {
		for _, group := range groups {
			for _, hook := range group.Hooks {
				if e.isOurs(hook) {
					ours[event] = hookGroup{group.Matcher, append(ours[event].Hooks, hook)}
				}
			}
		}
	}
	return ours
}

func (e jsonHooks) add(text []byte, c Command) ([]byte, error) {
	d, err := parseDocument(text)
	wanted := e.wanted(c)
	if err != nil || maps.EqualFunc(e.installed(d), wanted, func(a, b hookGroup) bool { return a.Matcher == b.Matcher && slices.Equal(a.Hooks, b.Hooks) }) {
		return text, err
	}
	e.strip(d)
	events, err := ensure[hujson.Object](d, d.top, 1, hooksKey, "{}")
	if err != nil {
		return nil, err
	}
	for _, event := range slices.Sorted(maps.Keys(wanted)) {
		groups, err := ensure[hujson.Array](d, events, 2, event, "[]")
		if err != nil {
			return nil, err
		}
		d.push(groups, 3, wanted[event])
	}
	return d.text(), nil
}

func (e jsonHooks) remove(text []byte) ([]byte, error) {
	d, err := parseDocument(text)
	if err != nil || len(e.installed(d)) == 0 {
		return text, err
	}
	e.strip(d)
	return d.text(), nil
}

// strip takes out jobcar's hooks, and whatever held nothing else.
func (e jsonHooks) strip(d *document) {
	emptied := pruneMembers(child[hujson.Object](d.top, hooksKey), func(event hujson.ObjectMember) bool {
		groups, _ := event.Value.Value.(*hujson.Array)
		return pruneElements(groups, func(value hujson.Value) bool {
			group, _ := value.Value.(*hujson.Object)
			return pruneElements(child[hujson.Array](group, hooksKey), func(hook hujson.Value) bool { return e.isOurs(decode[hookCommand](&hook)) })
		})
	})
	if emptied {
		pruneMembers(d.top, isNamed(hooksKey))
	}
}
