package codec

// EndedUnrecorded is a status that only `ps` gives: the job's process has gone, and its
// session has had no sidecar since to record how.
const EndedUnrecorded Status = "ended"

// PsJob is a job or daemon that runs, or a job whose result waits, as `ps` lists it.
type PsJob struct {
	Job
	// AgeMS is the time since it was started.
	AgeMS int64 `json:"age_ms"`
	// Waiting says that it has ended, and that its result has not been consumed.
	Waiting bool `json:"waiting"`
	// Live says that it was read from a running sidecar, and not from the disk.
	Live bool `json:"live"`
}

// PsList is the reply of `ps`: what runs, and then what waits, each newest first.
type PsList struct {
	Jobs []PsJob `json:"jobs"`
	// HasMore says that a session has more waiting results than the limit.
	HasMore bool `json:"has_more"`
	// Unreadable says, by session, why its jobs are missing.
	Unreadable map[string]string `json:"unreadable,omitempty"`
}

// Duplicates is the part of a daemon's start reply that tells of running daemons with
// the same command, args, env and directory.
type Duplicates struct {
	// Reused says that the daemon was already running, so nothing was started.
	Reused bool `json:"reused,omitempty"`
	// AlsoRunning lists those of other sessions in this home.
	AlsoRunning []OtherDaemon `json:"also_running,omitempty"`
}

// OtherDaemon is a daemon of another session.
type OtherDaemon struct {
	ID        string `json:"id"`
	SessionID string `json:"session_id"`
	DaemonURL string `json:"daemon_url,omitempty"`
}
