package codec

// Caller is where a local job is started from.
type Caller struct {
	Dir string `json:"dir"`
	Env string `json:"env"` // NAME=value, separated by NUL
	// Sandbox, if set, is a program, by its absolute path, and its arguments. The
	// job's shell and the shell's arguments are appended to it, so that the job
	// runs confined. The program must pass its environment on.
	Sandbox []string `json:"sandbox,omitempty"`
	// State is the caller's umask, limits and the like. Without it a job gets jobcar's own.
	State *ProcessState `json:"state,omitempty"`
	// SpawnerTried is set by a client that asks again after ErrNeedsSpawner.
	SpawnerTried bool `json:"spawner_tried,omitempty"`
}

// ProcessState returns the caller's State. The caller may be nil.
func (c *Caller) ProcessState() *ProcessState {
	if c == nil {
		return nil
	}
	return c.State
}

// Confinement returns the caller's Sandbox. The caller may be nil.
func (c *Caller) Confinement() []string {
	if c == nil {
		return nil
	}
	return c.Sandbox
}
