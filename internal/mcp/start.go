package mcp

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bundle"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/toolcall"
	"github.com/jobcar/jobcar/internal/worktree"
	"github.com/jobcar/jobcar/sidecar/client"
)

func startJob(ctx context.Context, c *call, params codec.StartParams) error {
	ctx, err := c.prepareStarts(ctx, &params)
	if err != nil {
		return err
	}
	if !params.Background {
		params.BackgroundAfterMS = c.waitMS("background_after_ms", params.BackgroundAfterMS)
	}
	ctx = client.OnStarted(ctx, func(id string) { c.started.Store(&id) })
	return consumeAs(ctx, c, codec.OpStart, params, func(started *codec.StartReply) reply {
		r := reply{body: started}
		if !params.Background && !started.Status.Ended() { // its wait has timed out
			r.note = "It goes on in the background."
			c.addNewOutput(ctx, &r, started.Job, maxNewBytes)
		}
		return r
	})
}

// prepareStarts settles the paths of some jobs, asks the harness about all of them at once,
// and then fills in their secrets. It returns the context to start them with.
func (c *call) prepareStarts(ctx context.Context, jobs ...*codec.StartParams) (context.Context, error) {
	for _, p := range jobs {
		if err := c.resolvePaths(p); err != nil {
			return nil, err
		}
	}
	caller := procstate.OwnCaller()
	if c.authority() != nil {
		asked, trees, err := c.describeStarts(ctx, jobs)
		if err != nil {
			return nil, err
		}
		if caller, err = c.authorize(ctx, asked); err != nil {
			return nil, err
		}
		if len(caller.Sandbox) > 0 { // a job that is not confined could read those files itself
			caller.CheckedTrees = trees
		}
		ctx = protocol.WithOpener(ctx, asked.Open)
	}
	for _, p := range jobs {
		secrets, err := fillSecrets(p.Secret, caller)
		if err != nil {
			return nil, err
		}
		p.Secret = secrets
	}
	return protocol.WithCaller(ctx, caller), nil
}

// describeStarts returns all that some jobs would do, and the digests of their working trees.
func (c *call) describeStarts(ctx context.Context, jobs []*codec.StartParams) (asked *toolcall.Call, trees []string, err error) {
	asked = &toolcall.Call{}
	for _, p := range jobs {
		if err := c.addStart(ctx, asked, p); err != nil {
			return nil, nil, err
		}
	}
	if c.args.has(jobsParam) {
		for i := range asked.Commands {
			asked.Commands[i].Plain = false
		}
	}
	trees, err = addSentFiles(ctx, asked, jobs)
	return asked, trees, err
}

// addStart adds what one job would run.
func (c *call) addStart(ctx context.Context, asked *toolcall.Call, p *codec.StartParams) error {
	remote := c.isRemote(p.On) || p.Pool != ""
	switch {
	case p.Resume != "":
		return c.addResume(ctx, asked, p)
	case p.Agent != "":
		asked.AddAgent(p, remote, p.Worktree)
	default:
		asked.AddStart(p, remote)
	}
	return nil
}

// addSentFiles adds each of the user's files that would go with the jobs. It returns the
// digests of their working trees.
func addSentFiles(ctx context.Context, asked *toolcall.Call, jobs []*codec.StartParams) (digests []string, err error) {
	var named, trees []string
	for _, p := range jobs {
		named = append(named, p.File...)
		if p.Worktree && p.Resume == "" {
			trees = append(trees, p.WorkingDir)
		}
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(named))) {
		var files bundle.Bundle
		if err := files.AddPath(path); err != nil {
			return nil, err
		}
		asked.AddReads(files.Paths()...)
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(trees))) {
		listing, err := worktree.List(ctx, dir, os.Environ())
		if err != nil {
			return nil, err
		}
		asked.AddReads(listing.Paths...)
		digests = append(digests, listing.Digest)
	}
	return digests, nil
}

// resolvePaths makes the paths of a start that are on this machine absolute.
func (c *call) resolvePaths(p *codec.StartParams) (err error) {
	isElsewhere := (p.On != "" || p.Pool != "") && !p.Worktree
	if !isElsewhere && p.Resume == "" {
		if p.WorkingDir, err = c.localPath(p.WorkingDir); err != nil {
			return err
		}
	}
	p.File = slices.Clone(p.File) // a group's jobs share the list
	for i, path := range p.File {
		if strings.TrimSpace(path) == "" {
			return codec.InvalidArgument.Errorf("file must not hold an empty path")
		}
		if p.File[i], err = c.localPath(path); err != nil {
			return err
		}
		p.File[i] = filepath.Clean(p.File[i])
	}
	return nil
}

// fillSecrets gives each secret that was only named its value in the caller's environment.
// That is the one of the harness's shell, so a variable that the harness withholds is not found.
func fillSecrets(secrets map[string]string, caller *protocol.Caller) (map[string]string, error) {
	if len(secrets) == 0 {
		return nil, nil
	}
	env := strings.Split(caller.Env, "\x00")
	filled := map[string]string{}
	for name, value := range secrets {
		if value == toolcall.InheritedSecret {
			at := slices.IndexFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
			if at < 0 {
				return nil, codec.InvalidArgument.Errorf("secret: no variable %.64q is set here; ask the user to export it", name)
			}
			value = env[at][len(name)+1:]
		}
		filled[name] = value
	}
	return filled, nil
}
