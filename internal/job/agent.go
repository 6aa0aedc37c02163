package job

import (
	"cmp"
	"fmt"

	"github.com/jobcar/jobcar/codec"
)

// Agent is the part of a Spec that only a coding agent's job has. The prompt can be large,
// so it is kept in the job's scratch files.
type Agent struct {
	Name string `json:"name"`
	// Permit is the one in force. Requested is set if max_permit has lowered it.
	Permit    string `json:"permit"`
	Requested string `json:"requested,omitempty"`
	// Resumes is the job whose conversation it continues, if any. DirOf is then the first
	// job of that conversation, in whose directory it runs, and FirstPool is that job's pool.
	Resumes   string `json:"resumes,omitempty"`
	DirOf     string `json:"dir_of,omitempty"`
	FirstPool string `json:"first_pool,omitempty"`
}

func newAgent(name, permit, resumes string) *Agent {
	if name == "" {
		return nil
	}
	return &Agent{Name: name, Permit: cmp.Or(permit, codec.PermitNone), Resumes: resumes}
}

// Instructions returns what a start tells its job to do: its script, or what its agent is given.
func Instructions(p *codec.StartParams) string {
	if p.IsForAgent() {
		return fmt.Sprintf("%q", []string{p.Agent, p.Resume, p.Permit, p.Prompt})
	}
	return Script(p.Command, p.Args)
}

// ErrHasConversation refuses to resume a conversation that the given job has yet to finish.
func ErrHasConversation(id string) error {
	return codec.InvalidArgument.Errorf("%s still has that conversation; `jobcar hub send --to %[1]s` gives it another turn", id)
}
