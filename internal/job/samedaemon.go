package job

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// DigestEnv returns what a daemon's record keeps of its env: enough to recognise the
// same values, but not the values. The daemon's id salts it. An empty env has no digest.
func DigestEnv(id string, env map[string]string) string {
	if len(env) == 0 {
		return ""
	}
	sum := hmac.New(sha256.New, []byte(id))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		_, _ = fmt.Fprintf(sum, "%q=%q", name, env[name]) // a hash never fails
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// RunsAs reports whether the record is of a daemon that runs here, with the command,
// args and env of a start. The caller compares the directories.
func (r *Record) RunsAs(p *codec.StartParams) bool {
	if !r.IsDaemon() || r.Remote || r.Ended() || r.Status == codec.Stopping {
		return false
	}
	envUnknown := r.Daemon.EnvDigest == "" && len(r.Daemon.EnvNames) > 0 // stored before there were digests
	for name := range p.Secret {
		if !slices.Contains(r.SecretNames, name) { // it has the value, but does not mask it
			return false
		}
	}
	return r.Command == p.Command && slices.Equal(r.Args, p.Args) && !envUnknown && r.Daemon.EnvDigest == DigestEnv(r.ID, p.Variables())
}
