package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/internal/agenttest"
)

const (
	acpxPackage = "acpx@0.19.1"
	agentPrompt = "say something"
	agentAnswer = "The scripted answer."
)

// agents times one turn of a coding agent that has to be started for it. A real agent's own
// time varies by more than a client adds to it, so one that answers at once is timed too.
func agents(ctx context.Context, b *bench) error {
	dir, err := os.MkdirTemp(b.dir, "agents")
	if err != nil {
		return err
	}
	modules, err := agenttest.NPMInstall(acpxPackage)
	if err := errors.Join(err, agenttest.LinkACPAgent("claude", dir)); err != nil {
		return err
	}
	model := httptest.NewServer(agenttest.Model(func(context.Context, string) []agenttest.ToolCall {
		return []agenttest.ToolCall{agenttest.Say(agentAnswer)}
	}))
	defer model.Close()
	user := agentUser{dir: dir, env: append([]string{
		"HOME=" + dir, "TMPDIR=" + dir, "PATH=" + dir + ":" + os.Getenv("PATH"), "JOBCAR_SHELL=" + *shell, "ANTHROPIC_BASE_URL=" + model.URL,
		"HTTPS_PROXY=" + model.URL, "HTTP_PROXY=" + model.URL, "NO_PROXY=127.0.0.1", // nothing leaves the machine
	}, agenttest.ClaudeEnv...)}

	program, err := os.Executable()
	if err != nil {
		return err
	}
	instant := []string{program, instantAgentRole}
	r := b.newRig()
	defer r.close()
	if _, err := r.jobcar("up", "--agent", "instant="+shellescape.QuoteCommand(instant)); err != nil {
		return err
	}
	for _, agent := range []struct {
		name, title string
		argv        []string
	}{{"instant", "an agent that answers at once", instant}, {"claude", "Claude Code", []string{filepath.Join(dir, "claude-agent-acp")}}} {
		contenders := []contender{
			user.bareTurn(agent.argv),
			doing("jobcar", user.expectAnswer(r.binary, r.args("start", "--agent", agent.name, "--prompt", agentPrompt)...)),
			doing(acpxPackage, user.expectAnswer(modules+"/.bin/acpx", "--agent", shellescape.QuoteCommand(agent.argv), "--deny-all", "--format", "quiet", "exec", agentPrompt)),
		}
		if _, err := compare(ctx, 1, Load{}, contenders...); err != nil { // each makes its files in the first turn
			return err
		}
		results, err := compare(ctx, *rounds, Load{For: time.Second}, contenders...)
		if err != nil {
			return err
		}
		printTimes("a turn of "+agent.title, results)
		bare := results[0].p50()
		b.atMost(0.5, "ms added to a turn of "+agent.title+", jobcar / acpx", results[1].p50()-bare, results[2].p50()-bare)
	}
	return nil
}

// agentUser has an empty home, and a key for the scripted model.
type agentUser struct {
	dir string
	env []string
}

func (u agentUser) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = u.dir
	cmd.Env = u.env
	return cmd
}

// expectAnswer runs a client to its end. It must print the agent's answer.
func (u agentUser) expectAnswer(program string, args ...string) work {
	return func(ctx context.Context) error {
		said, err := u.command(ctx, program, args...).CombinedOutput()
		if err != nil || !bytes.Contains(said, []byte(agentAnswer)) {
			return errors.Join(err, fmt.Errorf("it printed: %s", said))
		}
		return nil
	}
}

// bareTurn times an agent from its start to its answer. What a client spends on ending
// the agent therefore counts as that client's overhead.
func (u agentUser) bareTurn(argv []string) contender {
	return contender{"the agent alone", func(ctx context.Context, l Load) (turn Turn, err error) {
		for began := time.Now(); len(turn.Millis) == 0 || turn.Elapsed < l.For; turn.Elapsed = time.Since(began) {
			took, err := promptOnce(u.command(ctx, argv[0], argv[1:]...))
			if err != nil {
				return turn, err
			}
			turn.Millis = append(turn.Millis, millis(took))
		}
		return turn, nil
	}}
}
