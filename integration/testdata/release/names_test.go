package sidecar_test

import (
	"context"
	"io"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// This file only has to compile. It has each name that the release's docs/go.md and
// docs/protocol.md show, with the type that it had. Add to it; change nothing.

var (
	_ func(context.Context, sidecar.Config) (*sidecar.Sidecar, error)                              = sidecar.Start
	_ func(*sidecar.Sidecar, context.Context) (*client.Client, error)                              = (*sidecar.Sidecar).Client
	_ func(*sidecar.Sidecar) error                                                                 = (*sidecar.Sidecar).Detach
	_ func(*sidecar.Sidecar, context.Context) error                                                = (*sidecar.Sidecar).Shutdown
	_ func(*sidecar.Sidecar, context.Context) error                                                = (*sidecar.Sidecar).Drain
	_ func(*sidecar.Sidecar, context.Context, codec.StartParams, sidecar.Func) (*codec.Job, error) = (*sidecar.Sidecar).Go
	_ func(*sidecar.Task, any) error                                                               = (*sidecar.Task).SetResult
	_ func(*sidecar.Task, context.Context) (*client.Client, error)                                 = (*sidecar.Task).Client

	_        = sidecar.Config{Session: "hub", Conn: (*nats.Conn)(nil), Settings: sidecar.Settings{}}
	_ string = sidecar.Settings{}.Server
	_        = sidecar.Task{Stdin: io.Reader(nil), Output: io.Discard}
)

var (
	_ func(context.Context, client.Options) (*client.Client, error) = client.Connect
	_ func(*nats.Conn, string, string) (*client.Client, error)      = client.OverNATS
	_ func(context.Context, string) (*client.Transcript, error)     = client.NewTranscript
	_ func(error) error                                             = client.Fatal
	_ error                                                         = client.ErrManualAck
	_ client.Sink                                                   = (*client.Transcript)(nil)
	_ client.Sink                                                   = client.SinkFunc(func(context.Context, *codec.Batch) error { return nil })

	_ func(context.Context, *client.Client, codec.Op[codec.JobRef, codec.Job], codec.JobRef) (*codec.Job, error)                                         = client.Call
	_ func(context.Context, *client.Client, codec.Op[codec.InboxParams, codec.Batch], codec.InboxParams, func(*codec.Batch) error) (*codec.Batch, error) = client.Consume
)

var (
	_ func(*client.Client, context.Context, string) (*codec.AckReply, error)                                = (*client.Client).Ack
	_ func(*client.Client, context.Context, codec.DaemonStartParams) (*codec.DaemonReply, error)            = (*client.Client).StartDaemon
	_ func(*client.Client, context.Context, codec.Paging) (*codec.DaemonList, error)                        = (*client.Client).Daemons
	_ func(*client.Client, context.Context, string) (*codec.Job, error)                                     = (*client.Client).Daemon
	_ func(*client.Client, context.Context, codec.DaemonWaitParams) (*codec.DaemonWaitReply, error)         = (*client.Client).WaitDaemon
	_ func(*client.Client, context.Context, string) (*codec.StopReply, error)                               = (*client.Client).StopDaemon
	_ func(*client.Client, context.Context, codec.DaemonRestartParams) (*codec.DaemonReply, error)          = (*client.Client).RestartDaemon
	_ func(*client.Client, context.Context, codec.InputParams) (*codec.InputReply, error)                   = (*client.Client).Input
	_ func(*client.Client, context.Context) (*codec.Snapshot, error)                                        = (*client.Client).HubJobs
	_ func(*client.Client, context.Context, codec.HubWaitParams) (*codec.HubWaitReply, error)               = (*client.Client).HubWait
	_ func(*client.Client, context.Context, ...string) (*codec.HubCancelReply, error)                       = (*client.Client).Cancel
	_ func(*client.Client, context.Context, codec.HubSendParams) (*codec.HubSendReply, error)               = (*client.Client).Send
	_ func(*client.Client, context.Context, codec.InboxParams, client.Sink) (*codec.Batch, error)           = (*client.Client).Inbox
	_ func(*client.Client, context.Context, codec.InboxParams, client.Sink) error                           = (*client.Client).Follow
	_ func(*client.Client, context.Context, codec.StartParams) (*codec.StartReply, error)                   = (*client.Client).Start
	_ func(*client.Client, context.Context, string, time.Duration) (*codec.WaitReply, error)                = (*client.Client).Wait
	_ func(*client.Client, context.Context, string, string, int64, time.Duration) (*codec.WaitReply, error) = (*client.Client).WaitFor
)

// The users' operations, which client.Call performs.
var (
	_ codec.Op[codec.StartParams, codec.StartReply]           = codec.OpStart
	_ codec.Op[codec.ListParams, codec.JobList]               = codec.OpList
	_ codec.Op[codec.JobRef, codec.Job]                       = codec.OpGet
	_ codec.Op[codec.OutputParams, codec.Output]              = codec.OpOutput
	_ codec.Op[codec.LogsParams, codec.Chunk]                 = codec.OpLogs
	_ codec.Op[codec.WaitParams, codec.WaitReply]             = codec.OpWait
	_ codec.Op[codec.JobRef, codec.Result]                    = codec.OpResult
	_ codec.Op[codec.ReadParams, codec.Text]                  = codec.OpRead
	_ codec.Op[codec.JobRef, codec.StopReply]                 = codec.OpStop
	_ codec.Op[codec.JobRef, codec.ForgetReply]               = codec.OpForget
	_ codec.Op[codec.DaemonStartParams, codec.DaemonReply]    = codec.OpDaemonStart
	_ codec.Op[codec.Paging, codec.DaemonList]                = codec.OpDaemonList
	_ codec.Op[codec.DaemonRef, codec.Job]                    = codec.OpDaemonStatus
	_ codec.Op[codec.DaemonWaitParams, codec.DaemonWaitReply] = codec.OpDaemonWait
	_ codec.Op[codec.DaemonRef, codec.StopReply]              = codec.OpDaemonStop
	_ codec.Op[codec.DaemonRestartParams, codec.DaemonReply]  = codec.OpDaemonRestart
	_ codec.Op[codec.InputParams, codec.InputReply]           = codec.OpInput
	_ codec.Op[codec.InboxParams, codec.Batch]                = codec.OpInbox
	_ codec.Op[codec.AckParams, codec.AckReply]               = codec.OpAck
	_ codec.Op[codec.AdoptParams, codec.AdoptReply]           = codec.OpAdopt
	_ codec.Op[codec.JobRef, codec.History]                   = codec.OpWhy
	_ codec.Op[codec.DeadListParams, codec.DeadList]          = codec.OpDeadList
	_ codec.Op[codec.SessionNewParams, codec.EpochReply]      = codec.OpSessionNew
	_ codec.Op[codec.None, codec.Session]                     = codec.OpSessionClose
	_ codec.Op[codec.None, codec.Session]                     = codec.OpSessionShow
	_ codec.Op[codec.None, codec.None]                        = codec.OpDrain
	_ codec.Op[codec.Paging, codec.SessionList]               = codec.OpSessionList
	_ codec.Op[codec.HubJobsParams, codec.Snapshot]           = codec.OpHubJobs
	_ codec.Op[codec.HubWaitParams, codec.HubWaitReply]       = codec.OpHubWait
	_ codec.Op[codec.HubCancelParams, codec.HubCancelReply]   = codec.OpHubCancel
	_ codec.Op[codec.HubSendParams, codec.HubSendReply]       = codec.OpHubSend
	_ codec.Op[codec.Paging, codec.PeerList]                  = codec.OpHubPeers
	_ codec.Op[codec.YieldParams, codec.YieldReply]           = codec.OpYield
)

var (
	_ func(string) string                                   = subjects.ReplyPrefix
	_ func(string, []string, []string) subjects.Permissions = subjects.PermissionsOf
	_                                                       = subjects.Permissions{Publish: []string{}, Subscribe: []string{}}
)
