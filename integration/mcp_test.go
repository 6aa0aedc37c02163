package integration

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

type object = map[string]any

// mcpPeer is the official Go client, with `jobcar mcp` as its server.
type mcpPeer struct {
	*sdk.ClientSession
	w        *world
	client   *sdk.Client
	progress chan string
}

func (w *world) mcp(flags ...string) *mcpPeer {
	w.t.Helper()
	p := &mcpPeer{w: w, progress: make(chan string, 100)}
	p.client = sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { p.progress <- r.Params.Message },
	})
	var err error
	p.ClientSession, err = p.client.Connect(w.t.Context(), &sdk.CommandTransport{
		Command: w.command(context.Background(), binary(), append([]string{"mcp"}, flags...)...), TerminateDuration: stepTimeout,
	}, nil)
	check(w.t, err)
	w.t.Cleanup(func() { _ = p.Close() })
	return p
}

func (p *mcpPeer) try(tool string, args object) *sdk.CallToolResult {
	p.w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	result, err := p.CallTool(ctx, &sdk.CallToolParams{Name: tool, Arguments: args})
	check(p.w.t, err)
	return result
}

// blocks returns the texts of a tool's reply.
func (p *mcpPeer) blocks(tool string, args object) (texts []string) {
	p.w.t.Helper()
	result := p.try(tool, args)
	if result.IsError || result.StructuredContent != nil {
		p.w.t.Fatalf("%s: %s", tool, marshal.JSON.Encode(result))
	}
	for _, block := range result.Content {
		if text, ok := block.(*sdk.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	return texts
}

// call returns all the text of a tool's reply.
func (p *mcpPeer) call(tool string, args object) string {
	p.w.t.Helper()
	return strings.Join(p.blocks(tool, args), "\n")
}

func (p *mcpPeer) fails(code codec.Code, mention, tool string, args object) {
	p.w.t.Helper()
	result := p.try(tool, args)
	wantFailure(p.w.t, firstText(result), code, mention)
	equal(p.w.t, result.IsError, true)
}

// mcpJob is the reply to job_start.
type mcpJob struct {
	JobID  string       `json:"job_id"`
	Status codec.Status `json:"status"`
	// text is the whole reply.
	text string
}

func (p *mcpPeer) run(command string, more object) mcpJob {
	p.w.t.Helper()
	args := object{"command": command, "description": "a test job"}
	maps.Copy(args, more)
	texts := p.blocks("job_start", args)
	job := decode[mcpJob](p.w.t, texts[0])
	job.text = strings.Join(texts, "\n")
	return job
}

func (p *mcpPeer) get(id string) codec.Job {
	p.w.t.Helper()
	return decode[codec.Job](p.w.t, p.blocks("job_get", object{"job_id": id})[0])
}

func firstText(result *sdk.CallToolResult) string { return result.Content[0].(*sdk.TextContent).Text }

func (w *world) awaitConsumed(id string) {
	w.t.Helper()
	eventually(w.t, id+" is consumed", func() bool { return slices.Contains(w.history(id), "consumed") })
}

func TestMCPResultsRideOnTheNextReply(t *testing.T) {
	w := newWorld(t)
	p := w.mcp()
	g := w.gate()
	id := p.run(g.wait()+"; echo done-$((6*7))", object{"background": true}).JobID
	g.open()
	w.awaitEnd(id)
	result := p.try("job_list", nil)
	contains(t, result.Content[1].(*sdk.TextContent).Text, "Background job "+id+" has completed", "done-42")
	lacks(t, p.call("job_list", nil), "done-42")
	w.awaitConsumed(id)

	id = w.finished("echo second")
	contains(t, p.call("inbox", object{"peek": true}), "second")
	taken := p.blocks("inbox", nil)
	equal(t, jobsOf(decode[codec.Batch](t, taken[0])), []string{id})
	equal(t, taken[1:], []string{"── Job " + id + " ──\nsecond\n"})
	check(t, p.Close())
	w.inboxIsEmpty()
}

func TestMCPSessions(t *testing.T) {
	w := newWorld(t).as("")
	first := w.mcp()
	second := w.mcp("--tool_prefix", "yao_")
	job := first.get(first.run("true", nil).JobID)
	contains(t, *job.SessionID, "mcp-")
	second.fails(codec.NotFound, job.ID, "yao_job_get", object{"job_id": job.ID})
	equal(t, w.as("default").service("sidecar").Alive(), false)

	adapted := w.mcp("--harness", "claude")
	adapted.fails(codec.Unavailable, "which conversation", "job_list", nil)
	started := adapted.run("echo $JOBCAR_PARENT $PWD", object{"_jobcar": object{"session_id": "one", "agent_id": "helper", "cwd": "/usr"}})
	contains(t, started.text, "claude-one-helper /usr\n")
}

func TestMCPJobsRunInTheProject(t *testing.T) {
	w := newWorld(t)
	p := w.mcp()
	dirOf := func(args object) string { return p.get(p.run("true", args).JobID).WorkingDir }
	project := w.path("my project")
	check(t, os.MkdirAll(project+"/src", 0o700))
	equal(t, dirOf(nil), w.dir)
	p.client.AddRoots(&sdk.Root{URI: (&url.URL{Scheme: "file", Path: project}).String()}) //nolint:staticcheck // clients still send roots
	equal(t, dirOf(nil), project)
	equal(t, dirOf(object{"working_dir": "src"}), project+"/src")
	equal(t, dirOf(object{"working_dir": "/usr"}), "/usr")
}

func TestMCPBadInput(t *testing.T) {
	w := newWorld(t)
	p := w.mcp()
	p.fails(codec.InvalidArgument, "command is required", "job_start", nil)
	p.fails(codec.InvalidArgument, "background must be true or false", "job_start", object{"command": "true", "description": "x", "background": "yes"})
	p.fails(codec.InvalidArgument, `unknown parameter "holder"`, "job_wait", object{"job_id": "x", "holder": "me"})
	p.fails(codec.InvalidArgument, "op must be one of jobs, wait", "hub", object{"op": "dance"})
	p.fails(codec.InvalidArgument, "jobs takes []", "hub", object{"op": "jobs", "to": "bob"})
	w.fails(codec.InvalidArgument, "tool_prefix", "mcp", "--tool_prefix", "a b")
	equal(t, w.service("sidecar").Alive(), false)

	p.fails(codec.NotFound, "`job_list` shows", "job_get", object{"job_id": "nope"})
}

func TestMCPRepliesFit(t *testing.T) {
	const budget = 4000
	w := newWorld(t)
	p := w.mcp("--max_chars", fmt.Sprint(budget))
	fitted := func(tool string, args object) []string {
		t.Helper()
		texts := p.blocks(tool, args)
		if size := len(strings.Join(texts, "")); size > budget {
			t.Fatalf("%s answered with %d bytes", tool, size)
		}
		return texts
	}
	command := `seq -f '"é%g"' 3000; seq -s, 3000 | sed 's/.*/[&]/' >$JOBCAR_RESULT #` + strings.Repeat("x", 5000)
	texts := fitted("job_start", object{"command": command, "description": "print a lot"})
	id := decode[mcpJob](t, texts[0]).JobID
	contains(t, texts[0], "Long texts are cut", "gives the data at agent://"+id)
	contains(t, texts[1], "é3000")
	contains(t, fitted("job_get", object{"job_id": id})[0], "Long texts are cut")
	contains(t, fitted("job_output", object{"job_id": id})[0], "é3000")
	for tool, args := range map[string]object{"job_output": {"job_id": id}, "read": {"uri": "agent://" + id + ".md"}} {
		var whole strings.Builder
		for page := (codec.Text{Size: 1}); page.NextOffset < page.Size; {
			args["offset"] = page.NextOffset
			texts := fitted(tool, args)
			whole.WriteString(texts[0])
			if page = decode[codec.Text](t, texts[1]); page.NextOffset < page.Size {
				contains(t, texts[1], fmt.Sprintf("call %s with offset %d", tool, page.NextOffset))
			}
		}
		equal(t, whole.String(), w.ok("logs", id))
	}

	for range 11 {
		p.run("true", object{"description": strings.Repeat("long ", 100), "agent_id": codec.RandomToken() + strings.Repeat("a", 100)})
	}
	seen := map[string]bool{}
	pages := 0
	for more := true; more; pages++ {
		page := decode[struct {
			Jobs []mcpJob
			codec.Page
		}](t, fitted("job_list", object{"offset": len(seen)})[0])
		for _, job := range page.Jobs {
			seen[job.JobID] = true
		}
		more = page.HasMore
	}
	equal(t, []int{len(seen), pages}, []int{12, 2})
}

func TestMCPResourcesAndImages(t *testing.T) {
	w := newWorld(t)
	p := w.mcp()
	result := p.try("job_start", object{"description": "draw", "type": "task", "agent_id": "artist",
		"command": `echo '{"n":[7]}' >$JOBCAR_RESULT; echo thinking >$JOBCAR_HISTORY; printf 'GIF89a...' >$JOBCAR_ARTIFACTS/a.gif`})
	equal(t, string(result.Content[1].(*sdk.ImageContent).Data), "GIF89a...")
	uri := decode[codec.Result](t, firstText(result)).Images[0].DataURI
	equal(t, p.try("read", object{"uri": uri}).Content[1].(*sdk.ImageContent).MIMEType, "image/gif")
	for uri, want := range map[string]string{"agent://artist?q=.n[0]": "7", "history://artist": "thinking", "history://": "history://artist"} {
		got, err := p.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: uri})
		check(t, err)
		contains(t, got.Contents[0].Text, want)
	}
	_, err := p.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: "agent://nobody"})
	contains(t, fmt.Sprint(err), "not found")
}

// dialogue is a program that reads and writes lines of JSON.
type dialogue struct {
	*process
	stdin *os.File
}

func (w *world) dialogue(program ...string) dialogue {
	w.t.Helper()
	fifo := w.gate().path
	stdin, err := os.OpenFile(fifo, os.O_RDWR, 0)
	check(w.t, err)
	w.t.Cleanup(func() {
		_ = stdin.Close()
		if w.t.Failed() {
			w.t.Logf("stderr of %s:\n%s", program[0], readFile(w.t, fifo+".stderr"))
		}
	})
	return dialogue{w.spawnProgram("sh", append([]string{"-c", `exec "$@" 2>"$0.stderr" <"$0"`, fifo}, program...)...), stdin}
}

func (d dialogue) send(message object) {
	d.t.Helper()
	_, err := d.stdin.Write(append(marshal.JSON.Encode(message), '\n'))
	check(d.t, err)
}

func TestMCPCancelledCallConsumesNothing(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	id := w.start(g.wait())
	wait := func(n int) object {
		return object{"id": n, "method": "tools/call", "params": object{"name": "job_wait", "arguments": object{"job_id": id}, "_meta": object{"progressToken": n}}}
	}
	server := w.dialogue(binary(), "mcp")
	send := func(message object) {
		message["jsonrpc"] = "2.0"
		server.send(message)
	}
	send(object{"id": 0, "method": "initialize", "params": object{"protocolVersion": "2025-06-18"}})
	send(wait(1))
	contains(t, server.until("notifications/progress"), "still waiting")
	send(object{"method": "notifications/cancelled", "params": object{"requestId": 1}})
	server.until(`"id":1`)
	send(wait(2))
	server.until(`"progressToken":2`)
	check(t, server.cmd.Process.Signal(syscall.SIGTERM))
	equal(t, server.exitStatus(), 0)
	g.open()
	w.receives(id)
}
