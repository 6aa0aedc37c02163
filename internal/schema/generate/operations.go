package main

import (
	"reflect"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// operations are all those of package codec, and those of package protocol that a client on
// NATS needs. They are in the order of the reference.
var operations = []operation{
	received(codec.OpStart, protocol.OpStart), of(codec.OpList), of(codec.OpGet), of(codec.OpOutput), of(codec.OpLogs), of(codec.OpWait),
	of(codec.OpResult), of(codec.OpRead), of(codec.OpStop), of(codec.OpForget), of(codec.OpInput), of(codec.OpWatch), of(protocol.OpUpload),

	received(codec.OpGroupStart, protocol.OpGroupStart), of(codec.OpGroupWait), of(codec.OpGroupShow), of(codec.OpGroupStop),

	of(codec.OpWorkTake), of(codec.OpWorkBeat), of(codec.OpWorkFinish), of(codec.OpWorkRead), of(codec.OpWorkWrite), of(codec.OpPoolList),

	received(codec.OpDaemonStart, protocol.OpDaemonStart), of(codec.OpDaemonList), of(codec.OpDaemonStatus), of(codec.OpDaemonWait),
	of(codec.OpDaemonStop), received(codec.OpDaemonRestart, protocol.OpDaemonRestart),

	of(codec.OpInbox), of(codec.OpAck), of(protocol.OpHold), of(codec.OpAdopt), of(codec.OpWhy), of(codec.OpDeadList),

	of(codec.OpHubJobs), of(codec.OpHubWait), of(codec.OpHubCancel), of(codec.OpHubSend), of(codec.OpHubPeers), of(codec.OpYield),

	of(codec.OpSessionNew), of(codec.OpSessionShow), of(codec.OpSessionList), of(codec.OpSessionClose), of(codec.OpDrain), of(protocol.OpServing),
}

// hidden are the fields and values that a client on NATS never sends or gets, by their types.
var hidden = map[string][]string{
	"StartRequest":         {"file", "group", "caller", "sealed"},
	"GroupStartRequest":    {"file", "group", "caller", "sealed"},
	"GroupJob":             {"file", "group", "request_id"},
	"DaemonStartRequest":   {"caller"},
	"DaemonRestartRequest": {"caller", "sealed"},
	"Attachment":           {"stored"},
	"LogsParams":           {"grep", "around", "lines", "screen", "by_file"},
	"Chunk":                {"file"},
	"Status":               {string(codec.EndedUnrecorded)},
}

// GroupJob is one job of a group. What it leaves out is taken from the group's request.
type GroupJob struct {
	codec.StartParams `optional:"true"`
}

// ContentBlock is a notice's text, or one of its images.
type ContentBlock struct {
	Type     string `json:"type" oneof:"text image"`
	Text     string `json:"text,omitempty"`
	MIMEType string `json:"mimeType,omitempty"`
	DataURI  string `json:"data_uri,omitempty"` // the pointer with which to read the image
	Data     []byte `json:"data,omitempty"`
}

type operation struct {
	name, summary  string
	request, reply reflect.Type
}

func of[P, R any](op codec.Op[P, R]) operation { return received(op, op) }

// received describes an operation whose request, as a sidecar receives it, has more than its parameters.
func received[P, Request, R any](op codec.Op[P, R], _ codec.Op[Request, R]) operation {
	return operation{name: op.Name, summary: op.Summary, request: reflect.TypeFor[Request](), reply: reflect.TypeFor[R]()}
}
