package job

import (
	"fmt"
	"slices"
	"strings"
)

// RequestKeys returns the keys by which a repeated request finds what the first one
// made. A request id holds within its epoch. A holder names one call, in any epoch.
func RequestKeys(owner string, epoch uint64, requestID, holder string) []string {
	var keys []string
	if requestID != "" {
		keys = append(keys, fmt.Sprintf("%s/%d/%s", owner, epoch, requestID))
	}
	if holder != "" {
		keys = append(keys, CallKey(owner, holder))
	}
	return keys
}

// HasRequestID reports whether the record was made by a request that had one.
func (r *Record) HasRequestID() bool {
	return slices.ContainsFunc(r.Keys, func(key string) bool { return !strings.HasPrefix(key, CallKey(r.Owner, "")) })
}

// CallKey returns the key of the call that holder names.
func CallKey(owner, holder string) string { return owner + "/call/" + holder }

// AgentKey returns the key under which an agent id finds its job.
func AgentKey(owner string, epoch uint64, agentID string) string {
	return fmt.Sprintf("%s/agent/%d/%s", owner, epoch, agentID)
}

// AllKeys returns the record's request keys, and its agent key if it has one.
func (r *Record) AllKeys() []string {
	if r.AgentID == "" || r.Moved {
		return r.Keys
	}
	return append([]string{AgentKey(r.Owner, r.Epoch, r.AgentID)}, r.Keys...)
}
