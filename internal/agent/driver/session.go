package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/version"
)

// protocolVersion is the version of the Agent Client Protocol that the driver speaks.
const protocolVersion = 1

// opener takes an agent that has just started as far as its first prompt.
type opener struct {
	conn *acp.Connection
	task *agent.Task
}

// callInTime is call, within agent_start_timeout.
func callInTime[R any](ctx context.Context, o opener, method string, params any) (R, error) {
	silent := fmt.Errorf("was silent at start-up: no answer to %s within %s (agent_start_timeout)", method, o.task.StartTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, o.task.StartTimeout, silent)
	defer cancel()
	return call[R](ctx, o.conn, method, params)
}

// open begins or resumes a session, and puts it in the agent's asking mode.
func (o opener) open(ctx context.Context) (session acp.NewSessionResponse, err error) {
	hello, err := callInTime[acp.InitializeResponse](ctx, o, acp.AgentMethodInitialize, acp.InitializeRequest{
		ProtocolVersion: protocolVersion,
		ClientInfo:      &acp.Implementation{Name: "jobcar", Version: version.Release},
	})
	if err != nil {
		return session, err
	}
	if hello.ProtocolVersion != protocolVersion {
		return session, fmt.Errorf("speaks version %d of the Agent Client Protocol, and jobcar speaks version %d", hello.ProtocolVersion, protocolVersion)
	}
	session, err = o.session(ctx, hello.AgentCapabilities)
	if err != nil {
		return session, err
	}
	if hello.AgentCapabilities.SessionCapabilities.Title != nil && o.task.Session == "" {
		o.setTitle(ctx, session.SessionId)
	}
	return session, o.makeItAsk(ctx, session)
}

// setTitle names the conversation after the job. Without a title, codex-acp gets one by showing
// the prompt to a second conversation, which has tools and is not in the asking mode.
func (o opener) setTitle(ctx context.Context, id acp.SessionId) {
	request := acp.UnstableSetSessionTitleRequest{SessionId: id, Title: "jobcar " + os.Getenv(proc.JobVariable)}
	_, _ = callInTime[json.RawMessage](ctx, o, acp.AgentMethodSessionSetTitle, request) // the agent works without one
}

// bannerOf returns the text that pi-acp sends as a message, a moment after it has opened a session.
func bannerOf(session acp.NewSessionResponse) string {
	var pi struct{ StartupInfo string }
	_ = json.Unmarshal(session.Meta["piAcp"], &pi) // other agents have none
	return pi.StartupInfo
}

func (o opener) session(ctx context.Context, can acp.AgentCapabilities) (acp.NewSessionResponse, error) {
	if o.task.Session == "" {
		return callInTime[acp.NewSessionResponse](ctx, o, acp.AgentMethodSessionNew, acp.NewSessionRequest{Cwd: o.task.Dir, McpServers: []acp.McpServer{}})
	}
	// Both methods take the same parameters. Loading also replays the conversation.
	method := acp.AgentMethodSessionResume
	if can.SessionCapabilities.Resume == nil {
		method = acp.AgentMethodSessionLoad
		if !can.LoadSession {
			return acp.NewSessionResponse{}, errors.New("cannot resume a conversation")
		}
	}
	id := acp.SessionId(o.task.Session)
	loaded, err := callInTime[acp.LoadSessionResponse](ctx, o, method, acp.LoadSessionRequest{SessionId: id, Cwd: o.task.Dir, McpServers: []acp.McpServer{}})
	return acp.NewSessionResponse{SessionId: id, Modes: loaded.Modes, ConfigOptions: loaded.ConfigOptions}, err
}

// modes is what an agent offers, either as session modes or as a configuration option.
type modes struct {
	current string
	offered []string
	option  acp.SessionConfigId // empty for session modes
}

func modesOf(session acp.NewSessionResponse) (m modes) {
	if session.Modes != nil {
		m.current = string(session.Modes.CurrentModeId)
		for _, mode := range session.Modes.AvailableModes {
			m.offered = append(m.offered, string(mode.Id))
		}
		return m
	}
	for _, option := range session.ConfigOptions {
		choice := codec.OrZero(option.Select)
		if codec.OrZero(choice.Category) != acp.SessionConfigOptionCategoryMode {
			continue
		}
		m = modes{current: string(choice.CurrentValue), option: choice.Id}
		values := codec.OrZero(choice.Options.Ungrouped)
		for _, group := range codec.OrZero(choice.Options.Grouped) {
			values = append(values, group.Options...)
		}
		for _, value := range values {
			m.offered = append(m.offered, string(value.Value))
		}
	}
	return m
}

func (o opener) makeItAsk(ctx context.Context, session acp.NewSessionResponse) (err error) {
	m := modesOf(session)
	mode := o.task.Definition.ChooseMode(m.offered)
	needed := o.task.Definition.AskingMode
	switch {
	case mode == "" && needed != "" && m.current != "" && o.task.Permit != codec.PermitAll:
		return fmt.Errorf("cannot be made to ask, so it runs only with permit all: it has no mode %s, only %s", needed, strings.Join(m.offered, ", "))
	case mode == "" || mode == m.current:
		return nil
	case m.option == "":
		_, err = callInTime[acp.SetSessionModeResponse](ctx, o, acp.AgentMethodSessionSetMode, acp.SetSessionModeRequest{
			SessionId: session.SessionId, ModeId: acp.SessionModeId(mode),
		})
	default:
		_, err = callInTime[acp.SetSessionConfigOptionResponse](ctx, o, acp.AgentMethodSessionSetConfigOption, acp.SetSessionConfigOptionRequest{
			ValueId: &acp.SetSessionConfigOptionValueId{SessionId: session.SessionId, ConfigId: m.option, Value: acp.SessionConfigValueId(mode)},
		})
	}
	return err
}
