package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/codec"
)

func init() { helpers["scripted-acp"] = runScriptedACP }

type acpFields = map[string]any

const scriptedBanner = "Welcome!\n"

// scriptedACP is an agent for the tests. It speaks the protocol without the SDK, and each
// line of a prompt is a command for it: see obey. It keeps each conversation's prompts in a
// file in $HOME. Its arguments are "silent", "logged-out", "no-asking-mode", "mode-as-option",
// "late-banner" or "gives-up".
type scriptedACP struct {
	args      []string
	answers   chan string   // the option chosen for a request for permission
	cancelled chan struct{} // closed by session/cancel

	writing       sync.Mutex
	session, mode string
	fallback      string // what it says to a prompt that makes it say nothing else
	calls         int
}

func runScriptedACP(args []string) error {
	a := &scriptedACP{args: args, answers: make(chan string, 1), cancelled: make(chan struct{}), mode: "bypass"}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Buffer(nil, 16<<20); lines.Scan(); {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct {
				SessionID, ModeID, ConfigID, Value string
				Prompt                             []struct{ Text string }
			}
			Result struct{ Outcome struct{ OptionID string } }
		}
		if err := json.Unmarshal(lines.Bytes(), &m); err != nil {
			return err
		}
		switch {
		case slices.Contains(args, "silent"):
		case m.Method == "":
			a.answers <- m.Result.Outcome.OptionID
		case m.Method == "initialize":
			a.send(acpFields{"id": m.ID, "result": acpFields{"protocolVersion": 1, "agentCapabilities": acpFields{"loadSession": true}}})
		case slices.Contains(args, "logged-out"):
			a.send(acpFields{"id": m.ID, "error": acpFields{"code": -32000, "message": "Authentication required"}})
		case m.Method == "session/new" || m.Method == "session/load":
			a.open(m.ID, m.Params.SessionID)
		case m.Method == "session/set_mode":
			a.mode = m.Params.ModeID
			a.send(acpFields{"id": m.ID, "result": acpFields{}})
		case m.Method == "session/set_config_option" && m.Params.ConfigID == "approval":
			a.mode = m.Params.Value
			a.send(acpFields{"id": m.ID, "result": acpFields{"configOptions": []any{}}})
		case m.Method == "session/prompt":
			go a.turn(m.ID, m.Params.Prompt[0].Text)
		case m.Method == "session/cancel":
			close(a.cancelled)
		}
	}
	return lines.Err()
}

func (a *scriptedACP) send(message acpFields) {
	a.writing.Lock()
	defer a.writing.Unlock()
	message["jsonrpc"] = "2.0"
	_ = json.NewEncoder(os.Stdout).Encode(message)
}

func (a *scriptedACP) update(kind string, update acpFields) {
	update["sessionUpdate"] = kind
	a.send(acpFields{"method": "session/update", "params": acpFields{"sessionId": a.session, "update": update}})
}

func (a *scriptedACP) say(text string) {
	a.update("agent_message_chunk", acpFields{"content": acpFields{"type": "text", "text": text}})
}

func (a *scriptedACP) memory() string { return filepath.Join(os.Getenv("HOME"), a.session) }

func (a *scriptedACP) remembered() string {
	text, _ := os.ReadFile(a.memory())
	return string(text)
}

func (a *scriptedACP) open(id json.RawMessage, session string) {
	if a.session = session; session == "" {
		a.session = "conversation-" + codec.RandomToken()
	} else {
		a.say("a replay of earlier turns")
	}
	modes := []acpFields{{"id": "bypass", "name": "Bypass"}}
	if !slices.Contains(a.args, "no-asking-mode") {
		modes = append(modes, acpFields{"id": "default", "name": "Ask"})
	}
	result := acpFields{"sessionId": a.session, "_meta": acpFields{"piAcp": acpFields{"startupInfo": scriptedBanner}}}
	if slices.Contains(a.args, "mode-as-option") {
		groups := []acpFields{{"group": "all", "name": "All", "options": []acpFields{{"value": "bypass", "name": "Bypass"}, {"value": "ask", "name": "Ask"}}}}
		result["configOptions"] = []acpFields{{"id": "approval", "name": "Approval", "category": "mode", "type": "select", "currentValue": a.mode, "options": groups}}
	} else {
		result["modes"] = acpFields{"currentModeId": a.mode, "availableModes": modes}
	}
	a.send(acpFields{"id": id, "result": result})
}

func (a *scriptedACP) turn(id json.RawMessage, prompt string) {
	stop := "end_turn"
	if slices.Contains(a.args, "late-banner") {
		a.say(scriptedBanner)
	}
	if a.fallback != "" {
		a.say(a.fallback)
	}
	for line := range strings.SplitSeq(prompt, "\n") {
		verb, rest, _ := strings.Cut(line, " ")
		if reason := a.obey(verb, rest); reason != "" {
			stop = reason
			break
		}
	}
	_ = os.WriteFile(a.memory(), []byte(a.remembered()+prompt+"\n"), 0o600)
	a.send(acpFields{"id": id, "result": acpFields{"stopReason": stop, "usage": acpFields{"inputTokens": 10, "outputTokens": 2, "totalTokens": 12}}})
}

// obey carries out one command, and returns a stop reason if that ends the turn.
func (a *scriptedACP) obey(verb, rest string) (stop string) {
	switch verb {
	case "say":
		a.say(rest)
	case "next":
		a.fallback = rest
	case "spell":
		for _, letter := range os.Getenv(rest) {
			a.say(string(letter))
		}
	case "recall":
		a.say(a.remembered())
	case "mode":
		a.say(a.mode)
	case "think":
		a.update("agent_thought_chunk", acpFields{"content": acpFields{"type": "text", "text": rest}})
	case "cost":
		a.update("usage_update", acpFields{"used": 12, "size": 1000, "cost": acpFields{"amount": 0.25, "currency": "USD"}})
	case "run":
		return a.use(acpFields{"kind": "execute", "title": os.ExpandEnv(rest)}, func() error { return exec.Command("sh", "-c", rest).Run() })
	case "edit":
		return a.use(acpFields{"kind": "edit", "title": rest, "locations": []acpFields{{"path": rest}}}, func() error { return os.WriteFile(rest, []byte("edited\n"), 0o600) })
	case "wait":
		return a.wait(rest)
	case "repeat":
		a.repeat(rest)
	case "print":
		fmt.Println(rest)
	case "die":
		fmt.Fprintln(os.Stderr, rest)
		os.Exit(3)
	case "stop":
		return rest
	}
	return ""
}

// use announces a tool call, asks for permission by its id alone, and acts if that is given.
func (a *scriptedACP) use(call acpFields, act func() error) (stop string) {
	a.calls++
	id := "call-" + strconv.Itoa(a.calls)
	call["toolCallId"] = id
	a.update("tool_call", call)
	var options []acpFields
	for _, kind := range []string{"allow_always", "allow_once", "reject_always", "reject_once"} {
		options = append(options, acpFields{"optionId": kind, "name": kind, "kind": kind})
	}
	a.send(acpFields{"id": id, "method": "session/request_permission", "params": acpFields{"sessionId": a.session, "toolCall": acpFields{"toolCallId": id}, "options": options}})
	answer := <-a.answers
	status := "failed"
	if answer == "allow_once" && act() == nil {
		status = "completed"
	}
	a.update("tool_call_update", acpFields{"toolCallId": id, "status": status, "rawOutput": "answered " + answer})
	if answer != "allow_once" && slices.Contains(a.args, "gives-up") {
		return "cancelled"
	}
	return ""
}

// wait blocks at a gate, until that opens or the turn is cancelled. A second gate may follow
// a tab, which a cancelled turn passes before it ends.
func (a *scriptedACP) wait(gates string) (stop string) {
	path, afterCancel, hasSecond := strings.Cut(gates, "\t")
	opened := make(chan struct{})
	go func() {
		_, _ = os.ReadFile(path)
		close(opened)
	}()
	select {
	case <-opened:
		return ""
	case <-a.cancelled:
		if hasSecond {
			_, _ = os.ReadFile(afterCancel)
		}
		a.say(" and wound down")
		return "cancelled"
	}
}

// repeat takes "COUNT SIZE", and says that many pieces of that size.
func (a *scriptedACP) repeat(args string) {
	var count, size int
	_, _ = fmt.Sscan(args, &count, &size)
	for range count {
		a.say(strings.Repeat("x", size))
	}
}
