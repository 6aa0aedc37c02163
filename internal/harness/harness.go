package harness

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness/install"
)

// Harness describes one coding agent.
type Harness struct {
	// Name is what users call it, as in `jobcar install NAME`. It also starts the
	// names of its conversations' sessions.
	Name string
	// NextStep tells the user what is left to do after an install.
	NextStep string
	// Hooks says how it takes results.
	Hooks HookTraits

	mcp    mcpTraits
	tested testedVersions
	// files returns the files of its adapter.
	files func(install.Scope) []install.File
	// warnings looks for settings of its own that keep the adapter from working.
	warnings func(scope, user, project install.Scope) []Warning
	// shellVariable is the variable, if any, in which it gives its shell the conversation's id.
	shellVariable string
	// concurrent means that one of its processes runs several conversations at once.
	concurrent bool
}

// All lists every harness. A new one is added here.
var All = []*Harness{Pi, OhMyPi, Claude, Codex, Opencode}

func (h *Harness) String() string { return h.Name }

// Names returns the name of every harness.
func Names() []string {
	var names []string
	for _, h := range All {
		names = append(names, h.Name)
	}
	return names
}

// Named returns the harness with a name, in any letter case.
func Named(name string) (*Harness, error) {
	name = strings.ToLower(name)
	h := find(func(h *Harness) bool { return h.Name == name })
	if h == nil {
		return nil, codec.InvalidArgument.Errorf("harness must be one of %s, not %.64q", strings.Join(Names(), ", "), name)
	}
	return h, nil
}

// find returns the first harness that matches, or nil.
func find(match func(*Harness) bool) *Harness {
	if at := slices.IndexFunc(All, match); at >= 0 {
		return All[at]
	}
	return nil
}

// Adapter returns the harness's adapter in a scope, whether or not it is installed.
func (h *Harness) Adapter(scope install.Scope) install.Adapter {
	files := h.files(scope)
	if scope.Repository != nil {
		files = append(files, scope.Repository.Exclusions(h.Name, files))
	}
	return install.Adapter{Harness: h.Name, Scope: scope, Files: files}
}

// Installed reports whether any part of the adapter is in a scope. A project's adapter
// and a local one have files in common, so each is known by those that are its own.
func (h *Harness) Installed(scope install.Scope) bool {
	adapter := h.Adapter(scope)
	project := h.Adapter(install.Scope{Dir: scope.Dir})
	if scope.User {
		return adapter.Present()
	}
	if scope.Local {
		return adapter.Without(project).Present()
	}
	if local, err := install.LocalScope(scope.Dir); err == nil && h.Installed(local) {
		return project.Without(h.Adapter(local)).Present()
	}
	return project.Present()
}

// Uninstall plans to take the adapter out of a scope. It leaves the files that a local
// adapter has in common with the project's, if those are the project's.
func (h *Harness) Uninstall(scope install.Scope) (install.Plan, error) {
	adapter := h.Adapter(scope)
	project := install.Scope{Dir: scope.Dir}
	// Outside a repository, only an adapter with files of its own can be told from the project's.
	own := adapter.Without(h.Adapter(project))
	if scope.Local && len(own.Files) > 0 && h.Installed(project) {
		adapter = own
	}
	return adapter.Uninstall()
}

// configDir says where a harness keeps its settings.
type configDir struct {
	project  string // relative to the project's directory
	user     string // relative to the user's home directory
	variable string // if it is set, it replaces the user's directory
}

// path returns a path below the directory of a scope.
func (d configDir) path(s install.Scope, elements ...string) string {
	dir := filepath.Join(s.Dir, d.project)
	if s.User {
		dir = cmp.Or(os.Getenv(d.variable), filepath.Join(s.Dir, d.user))
	}
	return filepath.Join(dir, filepath.Join(elements...))
}
