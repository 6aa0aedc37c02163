package settings

import (
	"net/url"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// Bus says which NATS server to use. The zero Bus is the home's embedded broker.
type Bus struct {
	Server     string `json:"server" help:"URL of a NATS server to use in place of the embedded broker"`
	Creds      string `json:"creds" help:"credentials file for that server"`
	Context    string `json:"context" help:"name of a nats CLI context to use in place of --server"`
	TLSCA      string `json:"tls_ca" help:"file of the authority that signed that server's certificate"`
	TLSCert    string `json:"tls_cert" help:"file of a client certificate for that server"`
	TLSKey     string `json:"tls_key" help:"file of that certificate's key"`
	SealKey    string `json:"seal_key" help:"file of the key that seals env and secret on a server that is not a fleet's"`
	TrustedBus bool   `json:"trusted_bus" help:"accept that everyone on that server may run commands as this session"`
}

// Embedded reports whether the bus is the home's own.
func (b Bus) Embedded() bool { return b.Server == "" && b.Context == "" }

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
