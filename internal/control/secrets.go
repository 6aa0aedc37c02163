package control

import (
	"maps"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/mask"
	"github.com/jobcar/jobcar/internal/protocol"
)

// secretsOf returns a job's secrets by name: those of its start, and those that it
// inherits from a caller that is itself a job with secrets.
func secretsOf(p *codec.StartParams, caller *protocol.Caller) map[string]string {
	if caller == nil || !strings.Contains(caller.Env, mask.NamesVariable+"=") {
		return p.Secret
	}
	secrets := map[string]string{}
	base := strings.Split(caller.Env, "\x00")
	for name := range strings.SplitSeq(lookUp(base, mask.NamesVariable), ",") {
		if value := lookUp(base, name); value != "" {
			secrets[name] = value
		}
	}
	maps.Copy(secrets, p.Secret)
	return secrets
}

func namesOf(variables map[string]string) []string { return slices.Sorted(maps.Keys(variables)) }

// missingFrom returns those of the names that have no value in given.
func missingFrom(given map[string]string, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := given[name]
		return found
	})
}
