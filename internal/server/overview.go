package server

import (
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/overview"
	"github.com/jobcar/jobcar/internal/wire"
)

// answerOverview serves a connection whose first frame is an overview.Query.
func (s *Server) answerOverview(conn *wire.Conn, body []byte) {
	var answer overview.Answer
	var query overview.Query
	if err := marshal.Unpack(body, &query); err != nil {
		answer.Problem = err.Error()
	} else {
		answer = query.Answer(s.cfg.Table)
	}
	root := s.cfg.Sessions.Root().Requester()
	for i := range answer.Records {
		rec := &answer.Records[i]
		rec.Keys = nil
		rec.Epoch = root.View(*rec).Epoch // that of a conversation which has been resumed
		rec.Adopted = 0
	}
	_ = conn.Send(wire.Frame{Kind: overview.FrameKind, Body: marshal.Pack(answer)}) // the client may have gone
}
