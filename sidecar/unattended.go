package sidecar

import (
	"strings"

	"github.com/jobcar/jobcar/internal/store"
)

// gitEditors stands in for the editors in Git's configuration files. Unlike
// GIT_EDITOR, it gives way to a command's own `git -c core.editor=…`.
const gitEditors = `'core.editor=true' 'sequence.editor=sh -c "$(git var GIT_EDITOR) \"\$@\"" sh'`

// forUnattended changes the variables of a job that has no terminal. Inherited is
// the rest of its environment. It returns the names that the job must not inherit.
func forUnattended(rec *store.Record, inherited string, set map[string]string) (dropped []string) {
	if rec.PTY {
		return nil
	}
	has := func(name string) (value string) {
		for entry := range strings.SplitSeq(inherited, "\x00") {
			if rest, found := strings.CutPrefix(entry, name); found && strings.HasPrefix(rest, "=") {
				value = rest[1:]
			}
		}
		return value
	}
	// Python holds back what it prints into a pipe, and loses it when it is killed.
	if has("PYTHONUNBUFFERED") == "" {
		set["PYTHONUNBUFFERED"] = "1"
	}
	if rec.OpenStdin && rec.Daemon == nil {
		return nil
	}
	// Nobody can type into it, so an editor leaves its file as it is, and nothing asks.
	set["EDITOR"] = "true"
	set["VISUAL"] = "true"
	set["PAGER"] = "cat"
	set["GIT_TERMINAL_PROMPT"] = "0"
	set["GCM_INTERACTIVE"] = "never"
	set["DEBIAN_FRONTEND"] = "noninteractive"
	if given := has("GIT_CONFIG_PARAMETERS"); !strings.Contains(given, gitEditors) {
		set["GIT_CONFIG_PARAMETERS"] = strings.TrimSpace(given + " " + gitEditors)
	}
	for _, name := range []string{"HGEDITOR", "SVN_EDITOR", "JJ_EDITOR", "GH_EDITOR"} { // which overrule a configuration file
		set[name] = "true"
	}
	return []string{"GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "KUBE_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR", "GIT_PAGER", "MANPAGER"}
}
