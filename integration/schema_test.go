package integration

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// schemaChecker makes calls over NATS, and checks each against what `jobcar schema` prints.
type schemaChecker struct {
	t        *testing.T
	conn     *nats.Conn
	compiler *jsonschema.Compiler
	uncalled object // by operation
}

func newSchemaChecker(w *world) *schemaChecker {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(w.ok("schema")))
	check(w.t, err)
	root := document.(object)
	for _, def := range root["$defs"].(object) { // so that a field which the schema lacks is noticed
		def.(object)["additionalProperties"] = false
	}
	c := &schemaChecker{t: w.t, conn: w.bus(), compiler: jsonschema.NewCompiler(), uncalled: maps.Clone(root["properties"].(object))}
	check(w.t, c.compiler.AddResource("urn:jobcar", root))
	return c
}

func (c *schemaChecker) validate(pointer, body string) error {
	c.t.Helper()
	schema, err := c.compiler.Compile("urn:jobcar#" + pointer)
	check(c.t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(body))
	check(c.t, err)
	return schema.Validate(value)
}

func (c *schemaChecker) callAs(caller, op string, params object) object {
	c.t.Helper()
	delete(c.uncalled, op)
	request := string(marshal.JSON.Encode(params))
	check(c.t, c.validate("/properties/"+op+"/properties/request", request))
	body := raw(c.t, c.conn, "alice."+caller+"."+op, "%s", request)
	if err := c.validate("/properties/"+op+"/properties/reply", body); err != nil {
		c.t.Errorf("%s: %v\n%s", op, err, body)
	}
	return decode[object](c.t, body)
}

func (c *schemaChecker) call(op string, params object) object {
	c.t.Helper()
	return c.callAs("alice", op, params)
}

// take makes a call, and acknowledges what it offers.
func (c *schemaChecker) take(op string, params object) {
	c.t.Helper()
	if id := c.call(op, params)["delivery_id"]; id != nil {
		c.call("ack", object{"delivery_id": id})
	}
}

func TestRepliesFitTheSchema(t *testing.T) {
	w := newWorld(t)
	c := newSchemaChecker(w)
	start := func(params object) any {
		maps.Copy(params, object{"description": "a test job", "background": true})
		return c.call("start", params)["job_id"]
	}
	for _, op := range []string{"inbox", "list", "daemon_list", "dead_list", "hub_jobs", "hub_peers", "pool_list", "session_show", "session_list"} {
		c.call(op, object{})
	}
	c.call("hub_wait", object{"timeout_ms": 0})
	c.call("hold", object{"holder": "h", "release": true})
	c.call("serving", object{"reply": "_INBOX.x"})

	c.call("upload", object{"upload": "u", "size": 6, "data": []byte("GIF89a")})
	id := start(object{"command": `cp "$JOBCAR_INPUTS/a.gif" "$JOBCAR_ARTIFACTS"; echo 1 >"$JOBCAR_RESULT"; echo hello`,
		"files": []object{{"name": "a.gif", "upload": "u"}}, "schema": object{"type": "string"}, "agent_id": "first", "type": "task"})
	c.call("wait", object{"job_id": id, "peek": true})
	batch := c.call("inbox", object{"wait_ms": 60000})
	c.call("ack", object{"delivery_id": batch["delivery_id"], "reject": id})
	c.call("dead_list", object{})
	c.call("read", object{"uri": "artifact://first/a.gif"})
	check(t, c.validate("/$defs/FileIndex", c.call("read", object{"uri": "artifact://first"})["content"].(string)))
	for _, op := range []string{"get", "result", "output", "logs", "why", "adopt", "wait", "forget"} {
		c.take(op, object{"job_id": id})
	}
	c.take("start", object{"command": "kill -9 $$", "description": "in the foreground"})

	id = start(object{"command": "cat", "stdin": true})
	c.call("logs", object{"job_id": id})
	c.call("watch", object{"job_id": id, "pattern": "ping"})
	c.call("input", object{"job_id": id, "text": "ping\n"})
	c.call("wait", object{"job_id": id, "pattern": "ping"})
	c.take("hub_wait", object{"ids": []any{id}})
	c.call("yield", object{"data": 1})
	c.call("hub_peers", object{})
	c.take("hub_cancel", object{"ids": []any{id, "job_none"}})
	c.call("stop", object{"job_id": id})

	w.as("bob").ok("hub", "send", "alice", "hello")
	batch = c.call("inbox", object{"wait_ms": 60000})
	c.call("ack", object{"delivery_id": batch["delivery_id"], "reject": []any{batch["messages"].([]any)[0].(object)["id"]}})
	c.call("dead_list", object{})
	c.call("hub_send", object{"to": "bob", "message": "hello", "await": true, "timeout_ms": 0})

	id = c.call("daemon_start", object{"command": "echo up; cat", "description": "a daemon", "ready_log": "up"})["job_id"]
	c.call("daemon_wait", object{"job_id": id, "pattern": "up"})
	c.call("daemon_list", object{})
	for _, op := range []string{"daemon_status", "daemon_restart", "daemon_stop"} {
		c.call(op, object{"job_id": id})
	}
	gate := w.gate()
	c.call("daemon_start", object{"command": gate.wait() + "; echo up; cat", "description": "ready later", "ready_log": "up", "ready_timeout_ms": 1})
	gate.open()
	c.take("inbox", object{"wait_ms": 60000})

	group := object{"name": "g"}
	c.call("work_take", object{"pool": "p", "request_id": "r", "cancel": true})
	c.call("group_start", object{"name": "g", "pool": "p", "max_attempts": 2, "files": []object{{"name": "a", "content": "x"}}, "jobs": []object{{"input": 1}, {"input": 2}}})
	c.call("list", object{"group": "g"})
	c.call("group_wait", object{"name": "g", "timeout_ms": 0})
	id = c.call("work_take", object{"pool": "p", "wait_ms": 60000})["tasks"].([]any)[0].(object)["job_id"]
	c.call("pool_list", object{})
	c.call("work_beat", object{"ids": []any{id}})
	c.call("work_read", object{"job_id": id, "name": "a"})
	c.call("work_write", object{"job_id": id, "name": "b", "data": []byte("y")})
	c.call("work_finish", object{"tasks": []object{{"job_id": id, "data": object{}}, {"job_id": "job_none"}}})
	c.call("group_show", group)
	c.call("group_stop", group)
	c.call("inbox", object{"peek": true})
	c.take("group_wait", group)

	for _, request := range []string{`{"command":"true"}`, `{"input":1,"pool":"p","priority":"urgent"}`, `{"input":1,"pool":"p","colour":1}`} {
		equal(t, c.validate("/properties/start/properties/request", request) != nil, true)
		failure := raw(t, c.conn, "alice.alice.start", "%s", request)
		wantFailure(t, failure, codec.InvalidArgument, "")
		check(t, c.validate("/$defs/Failure", failure))
	}

	c.call("session_new", object{})
	c.callAs("_", "drain", object{})
	w.ok("up")
	c.call("session_close", object{})
	equal(t, slices.Sorted(maps.Keys(c.uncalled)), nil)
}
