package control

import (
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/job"
)

// gitEditors stands in for the editors in Git's configuration files. Unlike
// GIT_EDITOR, it gives way to a command's own `git -c core.editor=…`.
const gitEditors = `'core.editor=true' 'sequence.editor=sh -c "$(git var GIT_EDITOR) \"\$@\"" sh'`

// setUnattended adds to set the variables that keep a job without a terminal from
// waiting for a person. base is the rest of its environment. It returns the names that
// the job must not inherit.
func setUnattended(rec *job.Record, base []string, set map[string]string) (dropped []string) {
	if rec.PTY {
		return nil
	}
	// Python holds back what it prints into a pipe, and loses it when it is killed.
	if lookUp(base, "PYTHONUNBUFFERED") == "" {
		set["PYTHONUNBUFFERED"] = "1"
	}
	if rec.OpenStdin && !rec.IsDaemon() {
		return nil
	}
	// Nobody can type into it, so an editor leaves its file as it is, and nothing asks.
	set["EDITOR"] = "true"
	set["VISUAL"] = "true"
	set["PAGER"] = "cat"
	set["GIT_TERMINAL_PROMPT"] = "0"
	set["GCM_INTERACTIVE"] = "never"
	set["DEBIAN_FRONTEND"] = "noninteractive"
	if given := lookUp(base, "GIT_CONFIG_PARAMETERS"); !strings.Contains(given, gitEditors) {
		set["GIT_CONFIG_PARAMETERS"] = strings.TrimSpace(given + " " + gitEditors)
	}
	for _, name := range []string{"HGEDITOR", "SVN_EDITOR", "JJ_EDITOR", "GH_EDITOR"} { // these overrule a configuration file
		set[name] = "true"
	}
	return []string{"GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "KUBE_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR", "GIT_PAGER", "MANPAGER"}
}

// lookUp returns the last value that env gives to a name.
func lookUp(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}
