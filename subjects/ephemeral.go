package subjects

import "regexp"

// EphemeralName returns the name of a session that has joined with the runner secret of
// that name. userKey is the public key with which it connects.
func EphemeralName(secret, userKey string) string { return secret + "-" + userKey }

var ephemeralSuffix = regexp.MustCompile(`.-U[A-Z2-7]{55}$`)

// IsEphemeral reports whether EphemeralName built a session's name, or that of its host.
// What the servers store of such a session does not outlive it for long.
func IsEphemeral(address string) bool { return ephemeralSuffix.MatchString(Host(address)) }
