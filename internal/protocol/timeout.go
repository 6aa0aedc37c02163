package protocol

import "github.com/jobcar/jobcar/codec"

// defaultTimeoutMS is the default of every timeout_ms.
const defaultTimeoutMS = 60000

// TimeoutOf returns the field of params that says how many milliseconds the call
// may wait, or nil if it has none. Params is a pointer to an operation's parameters.
// The field shares no memory with the value that params was copied from.
func TimeoutOf(params any) *int64 {
	switch p := params.(type) {
	case *codec.InboxParams:
		return &p.WaitMS
	case *codec.LogsParams:
		if p.WaitMS == 0 {
			return nil
		}
		return &p.WaitMS
	case *codec.WaitParams:
		return ownTimeout(&p.TimeoutMS)
	case *codec.DaemonWaitParams:
		return ownTimeout(&p.TimeoutMS)
	case *codec.HubWaitParams:
		return ownTimeout(&p.TimeoutMS)
	case *codec.GroupWaitParams:
		return ownTimeout(&p.TimeoutMS)
	case *codec.HubSendParams:
		return ownTimeout(&p.TimeoutMS)
	}
	return nil
}

// ownTimeout points field at a copy of its value, or of the default, and returns that.
func ownTimeout(field **int64) *int64 {
	milliseconds := int64(defaultTimeoutMS)
	if *field != nil {
		milliseconds = **field
	}
	*field = &milliseconds
	return *field
}
