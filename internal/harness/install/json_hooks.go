package install

import (
	"maps"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// JSONHooks is a JSON file that lists `jobcar hook` under "hooks", in the format that
// Claude Code and Codex share. Given a hook that just runs it, groups returns the
// hooks to install, by event.
func JSONHooks(path, harness string, groups func(plain Hook) map[string]HookGroup) File {
	return File{path, jsonHooks{harness, groups}}
}

// HookGroup is the hooks of one event. Matcher, if set, limits them to some tools.
type HookGroup struct {
	Matcher string `json:"matcher,omitempty"`
	Hooks   []Hook `json:"hooks"`
}

// Group returns a group of hooks that run at every occurrence of their event.
func Group(hooks ...Hook) HookGroup { return HookGroup{Hooks: hooks} }

func (g HookGroup) equal(other HookGroup) bool {
	return g.Matcher == other.Matcher && slices.Equal(g.Hooks, other.Hooks)
}

// Hook is one command in a HookGroup.
type Hook struct {
	Type         string `json:"type"`
	Command      string `json:"command"`
	Timeout      int    `json:"timeout,omitempty"` // in seconds
	Async        bool   `json:"async,omitempty"`
	AsyncRewake  bool   `json:"asyncRewake,omitempty"`
	ContextLimit int    `json:"additionalContextLimit,omitempty"`
	// When Claude Code wakes for this hook, the person sees RewakeSummary, and the model
	// reads RewakeMessage before the hook's output.
	RewakeSummary string `json:"rewakeSummary,omitempty"`
	RewakeMessage string `json:"rewakeMessage,omitempty"`
}

// WakeFlag follows the command of a hook that waits for results.
const WakeFlag = " --wake"

// RunsJobcar reports whether this is one of the hooks that jobcar installs for a harness.
func (h Hook) RunsJobcar(harness string) bool {
	program, isHook := strings.CutSuffix(strings.TrimSuffix(h.Command, WakeFlag), " hook "+harness)
	return isHook && strings.Contains(program, ServerName)
}

type jsonHooks struct {
	harness string
	groups  func(plain Hook) map[string]HookGroup
}

const hooksKey = "hooks"

func (jsonHooks) command([]byte) Command { return nil }

// installed returns jobcar's hooks, by event.
func (e jsonHooks) installed(d *document) map[string]HookGroup {
	ours := map[string]HookGroup{}
	for event, groups := range decode[map[string][]HookGroup](member(d.top, hooksKey)) {
		for _, group := range groups {
			for _, hook := range group.Hooks {
				if hook.RunsJobcar(e.harness) {
					ours[event] = HookGroup{group.Matcher, append(ours[event].Hooks, hook)}
				}
			}
		}
	}
	return ours
}

func (e jsonHooks) add(text []byte, c Command) ([]byte, error) {
	d, err := parseDocument(text)
	wanted := e.groups(Hook{Type: "command", Command: c.hook(e.harness)})
	if err != nil || maps.EqualFunc(e.installed(d), wanted, HookGroup.equal) {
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

// strip removes jobcar's hooks, and any group or event that this leaves empty.
func (e jsonHooks) strip(d *document) {
	emptied := pruneMembers(child[hujson.Object](d.top, hooksKey), func(event hujson.ObjectMember) bool {
		groups, _ := event.Value.Value.(*hujson.Array)
		return pruneElements(groups, func(value hujson.Value) bool {
			group, _ := value.Value.(*hujson.Object)
			return pruneElements(child[hujson.Array](group, hooksKey), func(hook hujson.Value) bool {
				return decode[Hook](&hook).RunsJobcar(e.harness)
			})
		})
	})
	if emptied {
		pruneMembers(d.top, isNamed(hooksKey))
	}
}
