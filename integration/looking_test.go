package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestLookingFromAnotherHomeChangesNothing(t *testing.T) {
	f := newFleet(t)
	hub := f.member("hub")
	operator := f.machine("hub", f.Operator)
	equal(t, reply[codec.JobList](operator, "list").Total, 0)
	operator.fails(codec.NotFound, "never been served", "get", "job_k3v7q2mxw5ta1")

	id := hub.finished("echo seen from afar")
	daemon := reply[codec.DaemonReply](hub, "daemon", "start", "echo serving; sleep 600", "x", "--ready_log", "serving").ID
	for _, args := range [][]string{{"get", id}, {"list"}, {"logs", id}, {"output", id}, {"result", id}, {"read", "agent://" + id}, {"inbox", "--peek"}} {
		contains(t, operator.ok(args...), "seen from afar")
	}
	for _, args := range [][]string{{"daemon", "list"}, {"daemon", "status", daemon}, {"daemon", "wait", daemon, "serving"}} {
		contains(t, operator.ok(args...), daemon)
	}
	contains(t, operator.ok("why", id), id)
	contains(t, operator.ok("env"), "NATS_CREDS")

	hub.ok("daemon", "stop", daemon)
	hub.ok("down")
	operator.fails(codec.Unavailable, "another home", "get", id)
	equal(t, servicesOf(operator), map[string]int{})
	equal(t, hub.get(id).Status, codec.Completed)
	hub.receives(id)
}
