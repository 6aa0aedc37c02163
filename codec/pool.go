package codec

// OpPoolList shows the backlog of pools.
var OpPoolList = Op[PoolListParams, PoolList]{"pool_list", "Show how many jobs wait and run in each pool, and its runners"}

// PoolListParams chooses what pool_list shows.
type PoolListParams struct {
	Pool   string `json:"pool,omitempty" help:"show this pool only, even if it has never been used"`
	Detail bool   `json:"detail,omitempty" help:"also show each runner, with its version"`
}

// Check refuses a name that no pool can have.
func (p *PoolListParams) Check() error { return checkSession("pool", p.Pool) }

// PoolList has the pools that the session's credentials let it see, by name.
type PoolList struct {
	Pools []Pool `json:"pools"`
}

// Pool is the state of a pool. Its figures cover commands and workers' tasks together.
type Pool struct {
	Name string `json:"name"`
	// Queued counts the jobs that wait for a runner, and Running those that runners have.
	// A job that is being taken may be in both, and is never in neither.
	Queued  int `json:"queued"`
	Running int `json:"running"`
	// Runners counts the sessions that take its jobs. One that drains is not among them.
	Runners int `json:"runners"`
	// OldestMS is how long the oldest queued job has waited, or 0.
	OldestMS int64 `json:"oldest_ms"`

	// Tasks is how many of the queued jobs are for workers.
	Tasks int `json:"tasks"`
	// Workers is how many of the runners take tasks.
	Workers int `json:"workers"`
	// Slots is how many commands the runners can run at once. It is 0 if none takes commands.
	Slots    int `json:"slots"`
	Draining int `json:"draining"`
	// Agents has the coding agents that at least one of the runners has.
	Agents []string `json:"agents"`
	// Partial says that Queued, Tasks and OldestMS cover only this session's jobs: it may
	// not read the queue, and no runner answered in its place.
	Partial bool `json:"partial,omitempty"`
	// Members is given only with PoolListParams.Detail.
	Members []PoolMember `json:"members,omitempty"`
}

// PoolMember is what a runner says of its part in one pool.
type PoolMember struct {
	Session string `json:"session"`
	Host    string `json:"host"`
	Version string `json:"version"`
	Running int    `json:"running"`
	// Slots is how many commands it can run at once, for all of its pools together.
	Slots int `json:"slots"`
	// Worker says that its workers take this pool's tasks.
	Worker   bool     `json:"worker"`
	Draining bool     `json:"draining"`
	Agents   []string `json:"agents,omitempty"`
}
