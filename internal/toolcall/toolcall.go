// Package toolcall describes what a model's call of one of jobcar's tools would do, in the
// terms that harnesses have rules for: commands to run, files to read and files to write.
//
// The MCP server builds a Call from the very parameters that it is about to use. Each
// harness judges that Call, and need not know which tool or parameter it came from.
package toolcall

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/screen"
)

// Call is all that one tool call would do. It is allowed as a whole, or not at all.
type Call struct {
	// Commands are judged as the harness's shell tool would judge them.
	Commands []Command `json:"commands,omitempty"`
	// Reads and Writes are the absolute paths of the user's files that jobcar itself would
	// read or change. Where a path goes through a link, the real path is listed too.
	Reads  []string `json:"reads,omitempty"`
	Writes []string `json:"writes,omitempty"`
	// Agents is what the call lets coding agents do out of the harness's sight.
	Agents Powers `json:"agents"`

	// Input is what job_input would send.
	Input *codec.InputParams `json:"-"`
	// Targets are the existing jobs that the call types into, instructs or restarts.
	Targets []Target `json:"-"`
	// Instructs says that the call sends a message to running agents, which are its Targets.
	Instructs bool `json:"-"`
}

// Command is a job as the harness's shell tool would be given it. What is no shell command,
// such as an agent's job, is written as the call of jobcar that would do the same.
type Command struct {
	Script string            `json:"script"`
	Dir    string            `json:"dir,omitempty"`
	Env    map[string]string `json:"env,omitempty"` // with its secrets
	Stdin  string            `json:"stdin,omitempty"`
	On     string            `json:"on,omitempty"`
	Pool   string            `json:"pool,omitempty"`
	// Remote says that it runs under another sidecar.
	Remote bool `json:"-"`
	// Plain says that it is a shell command with no secret, and is no part of a group.
	Plain bool `json:"-"`
}

// Target is an existing job.
type Target struct {
	codec.Job
	// Sandbox is the one in which this server started it, if it did.
	Sandbox []string
	Remote  bool
}

// Powers are what a coding agent may do. No harness can apply its rules inside another
// agent, so where it has rules for one of these, its user must approve.
type Powers struct {
	Read bool `json:"read"`
	Edit bool `json:"edit"`
	Run  bool `json:"run"`
}

// InheritedSecret stands in for the value of a secret that the model has only named. The real
// value is filled in after the call is allowed, so that no question or refusal can show it.
const InheritedSecret = "inherited-secret"

// AddStart adds a job that runs a command, or is a worker's task.
func (c *Call) AddStart(p *codec.StartParams, remote bool) {
	command := Command{
		Script: job.Script(p.Command, p.Args), Dir: p.WorkingDir, Env: p.Variables(), Stdin: p.StdinFile,
		On: p.On, Pool: p.Pool, Remote: remote, Plain: len(p.Secret) == 0,
	}
	if p.ForWorker() {
		command.Script = jobcarLine("start", "--input", string(p.Input))
		command.Plain = false
	}
	c.Commands = append(c.Commands, command)
}

// AddAgent adds a coding agent's job. p has the agent's name and directory, also if it resumes
// another. inCheckout says that it works on a copy of the user's files.
func (c *Call) AddAgent(p *codec.StartParams, remote, inCheckout bool) {
	words := []string{"start", "--agent", p.Agent, "--permit", cmp.Or(p.Permit, codec.PermitNone)}
	if p.Resume != "" {
		words = append(words, "--resume", p.Resume)
	} else if p.Worktree {
		words = append(words, "--worktree")
	}
	command := Command{Script: jobcarLine(append(words, "--prompt", p.Prompt)...), Env: p.Variables(), On: p.On, Pool: p.Pool, Remote: remote}
	if p.Resume == "" {
		command.Dir = p.WorkingDir
	}
	c.Commands = append(c.Commands, command)

	permit := p.Permit
	for _, value := range p.Variables() {
		if value != InheritedSecret { // such as PATH, with which the agent can be any program
			permit = codec.PermitAll
		}
	}
	c.grant(permit, p.WorkingDir, inCheckout)
}

// AddTurn adds a message that gives a running agent another turn.
func (c *Call) AddTurn(to Target, message string, inCheckout bool) {
	c.instruct(to, jobcarLine("hub", "send", "--to", to.ID, "--message", message))
	c.grant(to.Permit, to.WorkingDir, inCheckout)
}

// AddConsent adds the answer "allow" to an agent's question. What the agent asks for is
// only its own word, so this counts as letting it do anything. question is shown to the user.
func (c *Call) AddConsent(to Target, question string) {
	c.instruct(to, jobcarLine("hub", "send", "--to", to.ID, "--message", "allow")+" # "+screen.Line(question))
	c.Agents = Powers{Read: true, Edit: true, Run: true}
}

func (c *Call) instruct(to Target, script string) {
	c.Instructs = true
	c.Targets = append(c.Targets, to)
	c.Commands = append(c.Commands, Command{Script: script, Remote: to.Remote})
}

// grant adds what a permit lets an agent do in dir. Every agent reads without asking.
func (c *Call) grant(permit, dir string, inCheckout bool) {
	edits := permit == codec.PermitAll || (permit == codec.PermitEdits && !inCheckout)
	c.Agents.Read = true
	c.Agents.Edit = c.Agents.Edit || edits
	c.Agents.Run = c.Agents.Run || permit == codec.PermitAll
	if edits && !inCheckout && filepath.IsAbs(dir) {
		c.AddWrites(filepath.Join(dir, "any-file")) // so that a mode which asks before edits does so now
	}
}

// jobcarLine returns a call of jobcar's command line. Each word is put on one line, and
// cut to a length that a harness can judge.
func jobcarLine(words ...string) string {
	const maxChars = 2000
	line := []string{"jobcar"}
	for _, word := range words {
		shown := screen.Line(word)
		if head := screen.Head(shown, maxChars); head != shown {
			shown = fmt.Sprintf("%s [and %d more bytes]", head, len(shown)-len(head))
		}
		line = append(line, shown)
	}
	return shellescape.QuoteCommand(line)
}

// Remote reports whether any part of the call takes effect under another sidecar.
func (c *Call) Remote() bool {
	return slices.ContainsFunc(c.Commands, func(command Command) bool { return command.Remote }) ||
		slices.ContainsFunc(c.Targets, func(target Target) bool { return target.Remote })
}

// Starts reports whether the call starts a process.
func (c *Call) Starts() bool { return len(c.Commands) > 0 && !c.Instructs }

// Compact removes what is listed twice, so that nothing is judged twice.
func (c *Call) Compact() {
	seen := map[string]bool{}
	c.Commands = slices.DeleteFunc(c.Commands, func(command Command) bool {
		key := command.describe()
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
	slices.Sort(c.Reads)
	c.Reads = slices.Compact(c.Reads)
	slices.Sort(c.Writes)
	c.Writes = slices.Compact(c.Writes)
}

// Describe returns a question to the user that shows what decides the call's effect. Each
// text is quoted, so that none can pass for a part of the question.
func (c *Call) Describe() string {
	var parts []string
	if c.Input != nil {
		target := c.Targets[0]
		parts = append(parts, fmt.Sprintf("Type %q and the keys %q into %s, which runs %q?", c.Input.Text, c.Input.Keys, target.ID, target.Command))
	}
	for _, command := range c.Commands {
		parts = append(parts, command.describe())
	}
	if len(c.Reads) > 0 {
		parts = append(parts, "Read "+NameSome(c.Reads)+"?")
	}
	if len(c.Writes) > 0 {
		parts = append(parts, "Change "+NameSome(c.Writes)+"?")
	}
	return strings.Join(parts, "\n")
}

func (c Command) describe() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Run %q as a job?", c.Script)
	for _, detail := range [][2]string{{"directory", c.Dir}, {"on", c.On}, {"pool", c.Pool}, {"stdin", c.Stdin}} {
		if detail[1] != "" {
			fmt.Fprintf(&text, "\n%s: %q", detail[0], detail[1])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		fmt.Fprintf(&text, "\nenv: %q", name+"="+c.Env[name])
	}
	return text.String()
}
