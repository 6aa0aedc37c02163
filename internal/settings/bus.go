package settings

import (
	"net/url"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// Bus says which NATS server to use. The zero Bus is the home's embedded broker.
type Bus struct {
	Server      string `json:"server" help:"URL of a NATS server to use in place of the embedded broker"`
	Creds       string `json:"creds" help:"credentials file for that server"`
	Context     string `json:"context" help:"name of a nats CLI context to use in place of --server"`
	TLSCA       string `json:"tls_ca" help:"file of the authority that signed that server's certificate"`
	TLSCert     string `json:"tls_cert" help:"file of a client certificate for that server"`
	TLSKey      string `json:"tls_key" help:"file of that certificate's key"`
	JSDomain    string `json:"js_domain" help:"JetStream domain of jobcar's streams, such as that of a leaf node's hub"`
	JSAPIPrefix string `json:"js_api_prefix" help:"subject prefix under which the account imports JetStream's API"`
	SealKey     string `json:"seal_key" help:"file of the key that seals env and secret on a server that is not a fleet's"`
	TrustedBus  bool   `json:"trusted_bus" help:"accept that everyone on that server may run commands as this session"`
}

// Embedded reports whether the bus is the home's own.
func (b Bus) Embedded() bool { return b.Server == "" && b.Context == "" }

// APIPrefix returns the prefix of JetStream's API, or "" for the server's own JetStream.
func (b Bus) APIPrefix() string {
	if b.JSDomain != "" {
		return subjects.DomainPrefix(b.JSDomain)
	}
	return strings.TrimSuffix(b.JSAPIPrefix, ".")
}

// checkJetStream refuses a domain or a prefix that cannot be part of a subject.
func (b Bus) checkJetStream() error {
	const special = "*> \t\r\n"
	switch prefix := b.APIPrefix(); {
	case b.JSDomain != "" && b.JSAPIPrefix != "":
		return codec.InvalidArgument.Errorf("give js_domain or js_api_prefix, not both")
	case strings.ContainsAny(b.JSDomain, special+"."):
		return codec.InvalidArgument.Errorf("js_domain must be one token of a subject, not %.64q", b.JSDomain)
	case b.JSAPIPrefix != "" && (strings.ContainsAny(prefix, special) || slices.Contains(strings.Split(prefix, "."), "")):
		return codec.InvalidArgument.Errorf("js_api_prefix must be a subject with no wildcard, such as JS.shared.API, not %.64q", b.JSAPIPrefix)
	}
	return nil
}

// CheckTrust refuses a bus on which a stranger could send requests as the session.
// isolated says that the server's own permissions prevent that.
func (b Bus) CheckTrust(isolated bool) error {
	if b.Embedded() || b.TrustedBus || isolated {
		return nil
	}
	return codec.PermissionDenied.Errorf("anyone who can publish on %s could run commands as this session; "+
		"use a server and credentials from `jobcar fleet`, or pass --trusted_bus if everyone there may", b)
}

// String names the bus for people, without any secret in its URL.
func (b Bus) String() string {
	switch {
	case b.JSDomain != "":
		return b.serverName() + " (domain " + b.JSDomain + ")"
	case b.JSAPIPrefix != "":
		return b.serverName() + " (API prefix " + b.JSAPIPrefix + ")"
	}
	return b.serverName()
}

func (b Bus) serverName() string {
	switch {
	case b.Embedded():
		return "the embedded broker"
	case b.Context != "":
		return "the server of context " + b.Context
	}
	first, _, _ := strings.Cut(b.Server, ",")
	if u, err := url.Parse(first); err == nil && u.Host != "" {
		return u.Scheme + "://" + u.Host
	}
	return first[strings.LastIndexByte(first, '@')+1:]
}
