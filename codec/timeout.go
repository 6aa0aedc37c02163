package codec

// defaultTimeoutMS is the default of every timeout_ms.
const defaultTimeoutMS = 60000

// TimeoutOf returns the field of params that says how many milliseconds the call
// may wait, or nil if it has none. Params is a pointer to an operation's parameters.
// The field shares no memory with the value that params was copied from.
func TimeoutOf(params any) *int64 {
	if timed, ok := params.(interface{ timeout() *int64 }); ok {
		return timed.timeout()
	}
	return nil
}

func (p *InboxParams) timeout() *int64      { return &p.WaitMS }
func (p *WaitParams) timeout() *int64       { return ownTimeout(&p.TimeoutMS) }
func (p *DaemonWaitParams) timeout() *int64 { return ownTimeout(&p.TimeoutMS) }
func (p *HubWaitParams) timeout() *int64    { return ownTimeout(&p.TimeoutMS) }
func (p *HubSendParams) timeout() *int64    { return ownTimeout(&p.TimeoutMS) }

func (p *LogsParams) timeout() *int64 {
	if p.WaitMS == 0 {
		return nil
	}
	return &p.WaitMS
}

func ownTimeout(field **int64) *int64 {
	milliseconds := int64(defaultTimeoutMS)
	if *field != nil {
		milliseconds = **field
	}
	*field = &milliseconds
	return *field
}
