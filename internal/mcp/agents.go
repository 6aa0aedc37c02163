package mcp

import (
	"context"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// addResume adds a job that continues an agent's conversation, where the earlier job ran.
func (c *call) addResume(ctx context.Context, asked *toolcall.Call, p *codec.StartParams) error {
	earlier, err := c.sidecar.Get(ctx, p.Resume)
	if err != nil {
		return err
	}
	p.Resume = earlier.ID // an agent id could name another job by the time of the start
	target := c.target(earlier)
	resumed := *p
	resumed.Agent = earlier.Agent
	resumed.WorkingDir = earlier.WorkingDir
	if target.Remote {
		resumed.On = codec.OrZero(earlier.Runner)
	}
	asked.AddAgent(&resumed, target.Remote, hasOwnDir(earlier))
	return nil
}

// hasOwnDir reports whether a job works in a directory that jobcar made for it, or for
// the job that it resumes. Another runner's job may have no known directory.
func hasOwnDir(job *codec.Job) bool {
	return job.WorkingDir == "" || slices.ContainsFunc(strings.Split(job.WorkingDir, "/"), ids.IsJob)
}

// hubSend sends a message. One to a coding agent makes it act, so the harness judges that.
func hubSend(ctx context.Context, c *call, params codec.HubSendParams) error {
	if c.authority() != nil && agent.AnswerIn(params.Message) != agent.Deny {
		if err := c.authorizeMessage(ctx, &params); err != nil {
			return err
		}
	}
	return consume(ctx, c, codec.OpHubSend, params)
}

func (c *call) authorizeMessage(ctx context.Context, p *codec.HubSendParams) error {
	agents, err := c.agentsAt(ctx, p.To)
	if err != nil || len(agents) == 0 {
		return err
	}
	if p.To != codec.Everyone {
		p.To = agents[0].ID
	}
	var asked toolcall.Call
	for _, job := range agents {
		if job.Permit != codec.PermitAsk || agent.AnswerIn(p.Message) != agent.Allow {
			asked.AddTurn(c.target(&job), p.Message, hasOwnDir(&job))
			continue
		}
		if p.ReplyTo == "" { // the user could take so long that the answer would count for the next question
			return codec.InvalidArgument.Errorf("to allow what an agent asks for, give its question's id as reply_to")
		}
		question, err := c.openQuestion(ctx, job.ID)
		if err != nil {
			return err
		}
		asked.AddConsent(c.target(&job), question)
	}
	_, err = c.authorize(ctx, &asked)
	return err
}

// agentsAt returns the coding agents that have not ended, of those that an address stands for.
func (c *call) agentsAt(ctx context.Context, to string) ([]codec.Job, error) {
	var jobs []codec.Job
	if to == codec.Everyone {
		for _, status := range []codec.Status{codec.Queued, codec.Running} { // in the order that a job passes them
			listed, err := c.allJobs(ctx, status)
			if err != nil {
				return nil, err
			}
			jobs = append(jobs, listed...)
		}
	} else if job, err := c.sidecar.Get(ctx, to); err == nil {
		jobs = append(jobs, *job)
	} else if !codec.NotFound.Is(err) && !codec.PermissionDenied.Is(err) { // those mean a session, or another's job
		return nil, err
	}
	return slices.DeleteFunc(jobs, func(job codec.Job) bool { return job.Agent == "" || job.Status.Ended() }), nil
}

func (c *call) allJobs(ctx context.Context, status codec.Status) (jobs []codec.Job, err error) {
	const pageSize = 100
	for {
		page, err := c.sidecar.List(ctx, codec.ListParams{Status: string(status), Paging: codec.Paging{Limit: pageSize, Offset: len(jobs)}})
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, page.Jobs...)
		if !page.HasMore || len(page.Jobs) == 0 {
			return jobs, nil
		}
	}
}

// openQuestion returns the line of an agent's progress that says what it last asked for.
func (c *call) openQuestion(ctx context.Context, id string) (string, error) {
	page, err := c.tail(ctx, codec.JobRef{JobID: id}, 0, maxLatestBytes)
	if err != nil {
		return "", err
	}
	const opening = "asking its owner about "
	at := strings.LastIndex(page.Content, opening)
	if at < 0 {
		return "it may do what it has asked for", nil
	}
	request, _, _ := strings.Cut(page.Content[at+len(opening):], "\n")
	return "it asks for: " + request, nil
}
