package runner

import (
	"strings"

	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/store"
)

// fileVariables tell a job where to write, in paths that need no quotes. They are
// made when it is launched, since a link may not last as long as a job is queued.
func (r *Runner) fileVariables(rec store.Record) map[string]string {
	files := r.Files(rec)
	files.Session = home.Session(r.cfg.Home.Unquoted() + strings.TrimPrefix(string(files.Session), string(r.cfg.Home)))
	return map[string]string{
		artifact.ResultVariable:    files.Scratch(home.ResultFile),
		artifact.HistoryVariable:   files.Scratch(home.HistoryFile),
		artifact.ArtifactsVariable: files.Scratch(home.ArtifactsDir),
	}
}

// withVariables returns env, which is NAME=value separated by NUL, with the given values set.
func withVariables(env string, set map[string]string) string {
	entries := make([]string, 0, strings.Count(env, "\x00")+1+len(set))
	for entry := range strings.SplitSeq(env, "\x00") {
		name, _, _ := strings.Cut(entry, "=")
		if _, replaced := set[name]; !replaced {
			entries = append(entries, entry)
		}
	}
	for name, value := range set {
		entries = append(entries, name+"="+value)
	}
	return strings.Join(entries, "\x00")
}
