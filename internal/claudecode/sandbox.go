package claudecode

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/srt"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// confinement matches the sandbox that the probe ran in. Its files and variables
// are taken from what the probe saw, since Claude Code protects far more than its
// settings say. Only the network is taken from the settings.
func (a answer) confinement(home string, reads, wrapper []string) (*srt.Confinement, error) {
	if a.Probed == nil {
		return nil, fmt.Errorf("nothing could be run in that sandbox (%s)", a.ProbeError)
	}
	var view srt.View
	if err := json.Unmarshal([]byte(*a.Probed), &view); err != nil {
		return nil, fmt.Errorf("what that sandbox allows could not be seen (%s)", strings.TrimSpace(a.ProbeError))
	}
	policy := view.Policy(home)
	if hidden := slices.DeleteFunc(slices.Clone(reads), policy.CanRead); len(hidden) > 0 {
		return nil, fmt.Errorf("it would be sent %s, which the sandbox hides", toolcall.NameSome(hidden))
	}
	policy.Network = a.network()
	policy.WeakerNested = a.Settings.Sandbox != nil && a.Settings.Sandbox.WeakerNested
	return srt.Confine(policy, view, wrapper)
}

// understoodNetworkKeys are the network settings that jobcar either applies, or can
// ignore because they only allow more.
var understoodNetworkKeys = []string{
	"allowedDomains", "deniedDomains", "allowManagedDomainsOnly", "strictAllowlist",
	"allowUnixSockets", "allowAllUnixSockets", "allowLocalBinding", "allowLocalPorts", "allowMachLookup",
}

// network returns the hosts that a sandboxed command reaches without asking.
func (a answer) network() srt.Network {
	network := srt.Network{Allowed: []string{}, Denied: []string{}}
	merged := a.Settings
	for key := range merged.networkSection() {
		if !slices.Contains(understoodNetworkKeys, key) {
			return network // allow nothing: it may be a proxy that all traffic must pass
		}
	}
	trusted := []Settings{merged}
	if a.Policy.networkSection()["allowManagedDomainsOnly"] == true {
		trusted = []Settings{a.Policy}
	} else if a.Policy.Sandbox != nil { // with a managed sandbox, Claude Code may ignore a project's list
		trusted = []Settings{a.Policy, a.User}
	}
	for _, s := range trusted {
		network.Allowed = append(network.Allowed, s.domains("allowedDomains", s.Permissions.Allow)...)
	}
	network.Denied = append(network.Denied, merged.domains("deniedDomains", merged.Permissions.Deny)...)
	return network
}

func (s Settings) networkSection() map[string]any {
	if s.Sandbox == nil {
		return nil
	}
	return s.Sandbox.Network
}

// domains returns the domains in one of the sandbox's lists, and those that WebFetch
// rules add to it.
func (s Settings) domains(list string, rules []string) (domains []string) {
	listed, _ := s.networkSection()[list].([]any)
	for _, domain := range listed {
		domains = append(domains, fmt.Sprint(domain))
	}
	for _, rule := range rules {
		if domain, found := strings.CutPrefix(rule, "WebFetch(domain:"); found {
			domains = append(domains, strings.TrimSuffix(domain, ")"))
		}
	}
	return domains
}
