package codec

import (
	"cmp"
	"maps"
	"strings"
)

// Variables returns all that the start sets in the job's environment: its env and its secrets.
func (p *StartParams) Variables() map[string]string {
	if len(p.Secret) == 0 {
		return p.Env
	}
	all := maps.Clone(p.Secret)
	maps.Copy(all, p.Env)
	return all
}

// CheckVariables refuses an env and secret that no process could be given. No error shows a value.
func CheckVariables(env, secret map[string]string) error {
	for name := range secret {
		if _, both := env[name]; both {
			return InvalidArgument.Errorf("%.64q is in both env and secret; give it once", name)
		}
		if strings.Contains(name, ",") {
			return InvalidArgument.Errorf("secret: a name must not hold a comma; give each secret by itself")
		}
	}
	return cmp.Or(checkEnv("env", env), checkEnv("secret", secret))
}

func checkEnv(param string, env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			before, _, _ := strings.Cut(name, "=") // what follows may be a value
			return InvalidArgument.Errorf("%s: a variable's name must not be empty, or hold = or a NUL byte, as the one that starts with %.64q does", param, before)
		}
		if strings.ContainsRune(value, 0) {
			return InvalidArgument.Errorf("%s: the value of %.64q must not hold a NUL byte", param, name)
		}
	}
	return nil
}
