package protocol

// ProcessState is what a process passes on to its children, besides its
// directory and environment. A local job gets its caller's.
type ProcessState struct {
	Umask int `json:"umask"`
	// Ignored are the numbers of the signals that it ignores.
	Ignored []int `json:"ignored,omitempty"`
	Nice    int   `json:"nice"`
	// Limits are its resource limits, by the system's number for each.
	Limits []Limit `json:"limits"`
	// IOPriority, CPUs and OOMScore are those of Linux.
	IOPriority int   `json:"io_priority,omitempty"`
	CPUs       []int `json:"cpus,omitempty"`
	OOMScore   int   `json:"oom_score,omitempty"`
	// Rights describes what a process can only inherit, such as its groups.
	Rights string `json:"rights"`
}

// Limit is one resource limit.
type Limit struct {
	Soft uint64 `json:"soft"`
	Hard uint64 `json:"hard"`
}
