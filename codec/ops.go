package codec

// Op declares an operation with parameters P and reply R. Its subject, flags,
// checks and help all derive from this one declaration.
type Op[P, R any] struct {
	Name    string // the last token of its request subject
	Summary string
}

// Operations on jobs.
var (
	OpStart  = Op[StartParams, StartReply]{"start", "Run a command, now or in the background"}
	OpList   = Op[ListParams, JobList]{"list", "List this session's jobs, newest first"}
	OpGet    = Op[JobRef, Job]{"get", "Show one job"}
	OpOutput = Op[OutputParams, Output]{"output", "Return a job's output from an offset"}
	OpLogs   = Op[LogsParams, Chunk]{"logs", "Print the exact bytes of a job's output"}
	OpWait   = Op[WaitParams, WaitReply]{"wait", "Wait for a job to end, and take its result; or for a line of its output"}
	OpResult = Op[JobRef, Result]{"result", "Show an ended job's result, without consuming it"}
	OpRead   = Op[ReadParams, Text]{"read", "Print what a pointer in a notice refers to"}
	OpStop   = Op[JobRef, StopReply]{"stop", "End a job and everything that it started"}
	OpForget = Op[JobRef, ForgetReply]{"forget", "Erase an ended job's command, output and dead letter"}
)

// Operations on daemons, and on whatever takes input.
var (
	OpDaemonStart   = Op[DaemonStartParams, DaemonReply]{"daemon_start", "Start a server or watcher, and find out when it is ready"}
	OpDaemonList    = Op[Paging, DaemonList]{"daemon_list", "List this session's daemons, newest first"}
	OpDaemonStatus  = Op[DaemonRef, Job]{"daemon_status", "Show one daemon"}
	OpDaemonWait    = Op[DaemonWaitParams, DaemonWaitReply]{"daemon_wait", "Wait for a line of a daemon's output"}
	OpDaemonStop    = Op[DaemonRef, StopReply]{"daemon_stop", "End a daemon and everything that it started"}
	OpDaemonRestart = Op[DaemonRestartParams, DaemonReply]{"daemon_restart", "Start a daemon again, under the same id"}
	OpInput         = Op[InputParams, InputReply]{"input", "Send text, keys, a signal or the end of input to a job or daemon"}
)

// Operations on delivery.
var (
	OpInbox        = Op[InboxParams, Batch]{"inbox", "Take the results that are ready, as one batch"}
	OpAck          = Op[AckParams, AckReply]{"ack", "Consume a batch that was offered"}
	OpAdopt        = Op[AdoptParams, AdoptReply]{"adopt", "Bring a running job or dead letter into this conversation"}
	OpWhy          = Op[JobRef, History]{"why", "Show what has happened to a job and its result, and what they wait for"}
	OpDeadList     = Op[DeadListParams, DeadList]{"dead_list", "List results that could not be delivered"}
	OpSessionNew   = Op[SessionNewParams, EpochReply]{"session_new", "Begin the next conversation"}
	OpSessionClose = Op[None, Session]{"session_close", "Stop this session's jobs and its sidecar"}
	OpSessionShow  = Op[None, Session]{"session_show", "Show this session"}
	OpDrain        = Op[None, None]{"drain", "Take no more jobs from others, finish the rest, and leave"}
	OpSessionList  = Op[Paging, SessionList]{"session_list", "List every session"}
)

// Operations of a hub and its subagents.
var (
	OpHubJobs   = Op[HubJobsParams, Snapshot]{"hub_jobs", "Show what is running, and take the results of what has ended"}
	OpHubWait   = Op[HubWaitParams, HubWaitReply]{"hub_wait", "Wait for the first result or message, and take it"}
	OpHubCancel = Op[HubCancelParams, HubCancelReply]{"hub_cancel", "Cancel jobs, and take their results"}
	OpHubSend   = Op[HubSendParams, HubSendReply]{"hub_send", "Send a message to a session or agent"}
	OpHubPeers  = Op[Paging, PeerList]{"hub_peers", "List who can be sent a message"}
	OpYield     = Op[YieldParams, YieldReply]{"yield", "Hand back an answer, which is final if nothing is outstanding"}
)
