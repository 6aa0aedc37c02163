package group

import (
	"slices"

	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
)

// members is a plan with its jobs parsed.
type members struct {
	*plan
	jobs []joblines.Job
	// earlier has, for each job, the indexes of the members that it is to run after.
	earlier [][]int
	// releases let go of the snapshots, which are held until the jobs have their records.
	releases []func()
}

func parseMembers(p *plan, limits joblines.Limits) (*members, error) {
	jobs, err := joblines.Parse(p.Jobs, p.Defaults, limits)
	if err != nil {
		return nil, err
	}
	earlier, err := joblines.Earlier(jobs)
	if err != nil {
		return nil, err
	}
	m := &members{plan: p, jobs: jobs, earlier: earlier}
	m.directResumes()
	return m, nil
}

// request returns the start of one job, for an owner whose session is s. Until the plan has
// its ids, the start is good only for checking, and its after leaves out the other members.
func (m *members) request(i int, s *session.Session) control.Request {
	params := protocol.SubmitParams{StartRequest: m.jobs[i].StartRequest, Epoch: m.Epoch}
	params.Background = true
	for _, other := range m.earlier[i] {
		params.After = slices.DeleteFunc(slices.Clone(params.After), func(name string) bool { return name == m.jobs[other].AgentID })
		if m.JobIDs != nil {
			params.After = append(params.After, m.JobIDs[other])
		}
	}
	for name, attachment := range m.Snapshots[snapshotKey(&m.jobs[i])] {
		params.Attach(name, attachment)
		params.WorkingDir = "" // the snapshot says where in the checkout the job starts
	}
	if m.JobIDs != nil {
		params.JobID = m.JobIDs[i]
		params.Holder = params.JobID // the key by which a second start of it is known for a repeat
	}
	from := session.Requester{Owner: m.Owner, Session: s, Ownerless: m.Ownerless}
	return control.Request{SubmitParams: params, From: from, Source: m.Source, KeepUploads: true}
}

// uploads returns the keys of the uploads that the jobs name.
func (m *members) uploads() []string {
	keys := m.Defaults.Uploads()
	for _, j := range m.jobs {
		keys = append(keys, j.Uploads()...)
	}
	for _, attached := range m.Snapshots {
		keys = append(keys, (&protocol.StartRequest{Attached: attached}).Uploads()...)
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

func (m *members) releaseSnapshots() {
	for _, release := range m.releases {
		release()
	}
}

func destination(j *joblines.Job) delivery.Assignee {
	return delivery.Assignee{Runner: j.On, Pool: j.Pool}
}

// byDestination returns the places that the jobs go to, in order, and the indexes of each one's jobs.
func (m *members) byDestination() (places []delivery.Assignee, indexes map[delivery.Assignee][]int) {
	indexes = map[delivery.Assignee][]int{}
	for i := range m.jobs {
		to := destination(&m.jobs[i])
		if indexes[to] == nil {
			places = append(places, to)
		}
		indexes[to] = append(indexes[to], i)
	}
	return places, indexes
}

// chooseIDs returns ids for the jobs. Those for one place are consecutive, so the ledger's
// entry is as small for ten thousand jobs as for two.
func (m *members) chooseIDs(sessions *session.Registry) (ranges []delivery.IDRange) {
	places, indexes := m.byDestination()
	for _, to := range places {
		for _, id := range sessions.NewIDs(ids.JobPrefix, m.Owner, to, len(indexes[to])) {
			origin, n, _ := ids.Split(id)
			if len(ranges) == 0 || ranges[len(ranges)-1].Origin != origin {
				ranges = append(ranges, delivery.IDRange{Assignee: to, Origin: origin, First: n})
			}
			ranges[len(ranges)-1].Count++
		}
	}
	return ranges
}

// inLineOrder returns a group's ids in the order of the jobs, or nil if it has other jobs than these.
func (m *members) inLineOrder(g delivery.Group) []string {
	unused := map[delivery.Assignee][]string{}
	total := 0
	for _, r := range g.Members {
		unused[r.Assignee] = append(unused[r.Assignee], r.IDs()...)
		total += r.Count
	}
	if total != len(m.jobs) {
		return nil
	}
	jobIDs := make([]string, total)
	for i := range m.jobs {
		to := destination(&m.jobs[i])
		if len(unused[to]) == 0 {
			return nil
		}
		jobIDs[i] = unused[to][0]
		unused[to] = unused[to][1:]
	}
	return jobIDs
}
