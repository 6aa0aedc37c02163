package server

import (
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// discovery answers `nats micro` for a service with one endpoint.
//
// micro.AddService would not do. It counts only the errors that are sent before a handler
// returns, and a sidecar answers later, so that one request does not hold up the next.
type discovery struct {
	identity    micro.ServiceIdentity
	description string
	endpoint    micro.EndpointInfo
	data        func() any // what the statistics have besides the counts
	started     time.Time

	mu     sync.Mutex // no other lock is taken under it
	counts micro.EndpointStats
}

func newDiscovery(identity micro.ServiceIdentity, description string, endpoint micro.EndpointInfo, data func() any) *discovery {
	identity.ID = ids.RandomToken()
	return &discovery{
		identity: identity, description: description, endpoint: endpoint, data: data, started: time.Now().UTC(),
		counts: micro.EndpointStats{Name: endpoint.Name, Subject: endpoint.Subject, QueueGroup: endpoint.QueueGroup},
	}
}

// handlers returns the handler for each of the service's control subjects.
func (d *discovery) handlers() (map[string]nats.MsgHandler, error) {
	answers := map[micro.Verb]func() any{micro.PingVerb: d.ping, micro.InfoVerb: d.info, micro.StatsVerb: d.stats}
	handlers := map[string]nats.MsgHandler{}
	for verb, answer := range answers {
		for _, scope := range []struct{ name, id string }{{}, {name: d.identity.Name}, {d.identity.Name, d.identity.ID}} {
			subject, err := micro.ControlSubject(verb, scope.name, scope.id)
			if err != nil {
				return nil, err
			}
			handlers[subject] = func(m *nats.Msg) {
				if subjects.IsReply(m.Reply) {
					_ = m.Respond(marshal.JSON.Encode(answer())) // a caller that hears nothing asks again
				}
			}
		}
	}
	return handlers, nil
}

func (d *discovery) ping() any {
	return micro.Ping{ServiceIdentity: d.identity, Type: micro.PingResponseType}
}

func (d *discovery) info() any {
	return micro.Info{ServiceIdentity: d.identity, Type: micro.InfoResponseType, Description: d.description, Endpoints: []micro.EndpointInfo{d.endpoint}}
}

func (d *discovery) stats() any {
	d.mu.Lock()
	counts := d.counts
	d.mu.Unlock()
	counts.Data = marshal.JSON.Encode(d.data())
	return micro.Stats{ServiceIdentity: d.identity, Type: micro.StatsResponseType, Started: d.started, Endpoints: []*micro.EndpointStats{&counts}}
}

// count records an answered request. Of a failure it keeps only the operation and the code,
// because a message can quote a session's command.
func (d *discovery) count(op string, took time.Duration, failure *codec.Error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts.NumRequests++
	d.counts.ProcessingTime += took
	d.counts.AverageProcessingTime = d.counts.ProcessingTime / time.Duration(d.counts.NumRequests)
	if failure != nil {
		d.counts.NumErrors++
		d.counts.LastError = fmt.Sprintf("%s: %.32q", failure.Code, op)
	}
}
