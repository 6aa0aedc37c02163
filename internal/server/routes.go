package server

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// addRoutes builds each area's handlers from the parts that it needs, and lists the operations.
func (s *Server) addRoutes() {
	c, find := &s.cfg, s.finder
	files := &jobFiles{home: c.Home, dir: c.Home.Session(c.Sessions.Name()), parts: c.Parts, tracker: c.Tracker}

	output := &outputAPI{find: find, files: files, settings: c.Settings, runner: c.Runner, tracker: c.Tracker}
	route(s, codec.OpOutput, anySession, output.output)
	route(s, codec.OpLogs, anySession, output.logs)

	jobs := &jobsAPI{find: find, output: output, table: c.Table, tracker: c.Tracker, stopper: c.Stopper}
	route(s, codec.OpList, allowedSessions, jobs.list)
	route(s, codec.OpGet, anySession, jobs.get)
	route(s, codec.OpWait, anySession, jobs.wait)
	route(s, codec.OpResult, anySession, jobs.result)
	route(s, codec.OpStop, anySession, jobs.stop)

	start := &startAPI{jobs: jobs, settings: c.Settings, sessions: c.Sessions, table: c.Table, starter: c.Starter, uploads: c.Uploads, log: c.Log}
	route(s, protocol.OpStart, allowedSessions, start.start)
	route(s, protocol.OpSubmit, anySession, start.submit) // it makes its own check
	route(s, protocol.OpUpload, allowedSessions, start.upload)

	groups := &groupsAPI{starts: start, table: c.Table, runner: c.Runner, starter: c.Starter, coordinator: c.Groups}
	route(s, protocol.OpGroupStart, ownSessions, groups.start)
	route(s, codec.OpGroupWait, ownSessions, groups.wait)
	route(s, codec.OpGroupShow, ownSessions, groups.show)
	route(s, codec.OpGroupStop, ownSessions, groups.stop)
	route(s, protocol.OpCheckJobs, anySession, groups.checkJobs)

	daemons := &daemonsAPI{find: find, jobs: jobs, output: output, sessions: c.Sessions, table: c.Table, tracker: c.Tracker, starter: c.Starter}
	route(s, protocol.OpDaemonStart, allowedSessions, daemons.start)
	route(s, codec.OpDaemonList, allowedSessions, daemons.list)
	route(s, codec.OpDaemonStatus, anySession, daemons.status)
	route(s, codec.OpDaemonWait, anySession, daemons.wait)
	route(s, codec.OpDaemonStop, anySession, daemons.stop)
	route(s, protocol.OpDaemonRestart, allowedSessions, daemons.restart)

	input := &inputAPI{find: find, files: files, sidecar: c.Sessions.Name(), settings: c.Settings, runner: c.Runner, tracker: c.Tracker}
	route(s, codec.OpInput, anySession, input.input)

	watch := &watchAPI{find: find, table: c.Table, runner: c.Runner, tracker: c.Tracker}
	route(s, codec.OpWatch, anySession, watch.watch)

	read := &readAPI{runner: c.Runner, find: find, files: files, settings: c.Settings, table: c.Table, tracker: c.Tracker, cache: newTextCache(), artifacts: &artifactReader{files: files}}
	route(s, codec.OpRead, anySession, read.read)

	forget := &forgetAPI{find: find, bus: c.Bus, sessions: c.Sessions, manager: c.Manager, table: c.Table, tracker: c.Tracker, sweeper: c.Sweeper, stored: c.Stored, parts: c.Parts}
	route(s, codec.OpForget, anySession, forget.forget)

	inbox := &inboxAPI{bus: c.Bus, sessions: c.Sessions, table: c.Table}
	route(s, codec.OpInbox, ownSessions, inbox.next)
	route(s, codec.OpAck, ownSessions, inbox.ack)
	route(s, protocol.OpHold, anySession, inbox.hold)
	route(s, codec.OpDeadList, ownSessions, inbox.deadList)

	why := &whyAPI{bus: c.Bus, sessions: c.Sessions, table: c.Table, runner: c.Runner, outbox: c.Outbox}
	route(s, codec.OpWhy, ownSessions, why.why)
	route(s, protocol.OpWaiting, anySession, why.waiting)
	route(s, protocol.OpPending, ownSessions, why.pending)

	peers := &peersAPI{find: find, bus: c.Bus, sessions: c.Sessions, table: c.Table, tracker: c.Tracker}
	route(s, codec.OpHubPeers, ownSessions, peers.list)
	route(s, protocol.OpSiblings, anySession, peers.siblingsForRunner)

	messages := &messagesAPI{
		peers: peers, settings: c.Settings, sessions: c.Sessions, manager: c.Manager, table: c.Table, tracker: c.Tracker, disk: c.Disk, tasks: c.Tasks,
		unread: &unreadLimit{limit: c.Settings.MaxUnread, bus: c.Bus, sessions: c.Sessions, table: c.Table, outbox: c.Outbox},
	}
	route(s, codec.OpHubSend, ownSessions, messages.send)

	hub := &hubAPI{find: find, table: c.Table, tracker: c.Tracker, stopper: c.Stopper}
	route(s, codec.OpHubJobs, ownSessions, hub.jobs)
	route(s, codec.OpHubWait, ownSessions, hub.wait)
	route(s, codec.OpHubCancel, ownSessions, hub.cancel)

	adoption := &adoptionAPI{find: find, messages: messages, bus: c.Bus, sessions: c.Sessions, table: c.Table, runner: c.Runner, tracker: c.Tracker, expiry: c.Expiry, shipper: c.Shipper}
	route(s, codec.OpAdopt, ownSessions, adoption.adopt)
	route(s, protocol.OpAdopted, anySession, adoption.adopted)
	route(s, protocol.OpReassign, operatorsOnly, adoption.reassign)

	sessions := &sessionsAPI{
		settings: c.Settings, bus: c.Bus, sessions: c.Sessions, table: c.Table, outbox: c.Outbox, stopper: c.Stopper, lifecycle: c.Lifecycle, tasks: c.Tasks,
	}
	route(s, codec.OpSessionNew, ownSessions, sessions.newConversation)
	route(s, codec.OpSessionShow, ownSessions, sessions.show)
	route(s, codec.OpSessionClose, ownSessions, sessions.close)
	route(s, codec.OpSessionList, ownSessions, sessions.list)
	route(s, codec.OpYield, ownSessions, sessions.yield)

	pools := &poolsAPI{tracker: c.Tracker}
	route(s, codec.OpPoolList, ownSessions, pools.list)

	work := &workAPI{taker: c.Taker, leases: c.Runner.Leases(), outbox: c.Outbox, table: c.Table}
	route(s, codec.OpWorkTake, ownSessions, work.take)
	route(s, codec.OpWorkBeat, ownSessions, work.beat)
	route(s, codec.OpWorkFinish, ownSessions, work.finish)
	route(s, codec.OpWorkRead, ownSessions, work.read)
	route(s, codec.OpWorkWrite, ownSessions, work.write)

	sidecars := &sidecarsAPI{files: files, table: c.Table, tracker: c.Tracker}
	route(s, protocol.OpRemoteStatus, anySession, sidecars.status)
	route(s, protocol.OpStdin, anySession, sidecars.stdin)
	route(s, protocol.OpSealKey, anySession, sidecars.sealKey) // also for one that resumes an agent from a pool
	route(s, protocol.OpServing, anySession, s.isServing)

	admin := &adminAPI{stopper: c.Stopper, disk: c.Disk, lifecycle: c.Lifecycle, tasks: c.Tasks}
	route(s, codec.OpDrain, operatorsOnly, admin.drain)
	route(s, protocol.OpMakeRoom, operatorsOnly, admin.makeRoom)
	route(s, protocol.OpShutdown, operatorsOnly, admin.shutdown)
}
