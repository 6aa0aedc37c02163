package top

import (
	"context"
	"errors"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/jobcar/jobcar/codec"
)

// redrawInterval bounds how often changes on the bus are drawn. A key is answered at once.
const redrawInterval = 100 * time.Millisecond

// zoom is how much of the screen the selected job has.
type zoom int

const (
	listOnly zoom = iota
	split
	jobOnly
)

// Messages to the model, besides Bubble Tea's own.
type (
	stateChanged struct{}
	clockTicked  struct{}
	actionEnded  struct{ status span }
)

// model is what the viewer has chosen to see. Update holds the state's lock, so
// every method that it calls may read the state.
type model struct {
	poolRows int // how many lines the pools took in the last frame

	ctx        context.Context
	background *sync.WaitGroup
	state      *state
	self       string // the viewer's session

	width, height int
	zoom          zoom
	list          list
	pane          pane
	confirming    *action
	status        span // in place of the help line, until the next key

	frame       string
	tickPending bool
}

func newModel(ctx context.Context, background *sync.WaitGroup, s *state, self string) *model {
	return &model{
		ctx: ctx, background: background, state: s, self: self,
		list: list{folded: map[string]bool{}},
		pane: pane{detail: &detail{}},
	}
}

// Init starts to wait for changes.
func (m *model) Init() tea.Cmd { return m.awaitChange }

// View returns the frame that Update last drew.
func (m *model) View() tea.View {
	view := tea.NewView(m.frame)
	view.AltScreen = true
	return view
}

// Update handles a message and draws the next frame. It ignores pasted text,
// which could hold both a command and its confirmation.
func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	var next tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width = msg.Width
		m.height = msg.Height
	case tea.KeyPressMsg:
		next = m.press(msg.String())
	case stateChanged:
		next = m.awaitChange
	case clockTicked:
		m.tickPending = false
	case actionEnded:
		m.status = msg.status
	default:
		return m, nil
	}
	tree := m.list.layOut(m.state)
	if m.selectedJob() == nil {
		m.zoom = min(m.zoom, split)
	}
	m.followSelection()
	m.frame = m.draw(tree)
	if !m.tickPending && m.list.showsRunningTime() {
		m.tickPending = true
		next = tea.Batch(next, tea.Tick(time.Second, func(time.Time) tea.Msg { return clockTicked{} }))
	}
	return m, next
}

func (m *model) awaitChange() tea.Msg {
	sleep(m.ctx, redrawInterval)
	select {
	case <-m.state.changed:
		return stateChanged{}
	case <-m.ctx.Done():
		return nil
	}
}

func (m *model) selectedJob() *job { return m.state.jobs[m.list.selected] }

func (m *model) press(key string) tea.Cmd {
	confirming := m.confirming
	m.confirming = nil
	m.status = span{}
	switch {
	case key == "ctrl+c", key == "q" && confirming == nil:
		return tea.Quit
	case confirming == nil:
		m.handleKey(key)
	case key == "y" || key == "Y":
		m.status = span{faint, "working…"}
		return m.perform(confirming)
	}
	return nil
}

func (m *model) handleKey(key string) {
	const allTheWay = 1 << 30
	switch key {
	case "up", "k":
		m.move(-1)
	case "down", "j":
		m.move(1)
	case "pgup":
		m.move(-m.pageSize())
	case "pgdown", "space":
		m.move(m.pageSize())
	case "home", "g":
		m.move(-allTheWay)
	case "end", "G":
		m.move(allTheWay)
	case "enter":
		if m.selectedJob() != nil {
			m.zoom = min(m.zoom+1, jobOnly)
		}
	case "esc":
		m.zoom = max(m.zoom-1, listOnly)
		m.pane.scrolledBack = 0
	case "left", "h":
		m.list.folded[m.list.selected] = true
	case "right", "l":
		delete(m.list.folded, m.list.selected)
	case "tab":
		m.openTab((m.list.tab + 1) % tabCount)
	case "1", "2", "3", "4", "5":
		m.openTab(tab(key[0] - '1'))
	case "r":
		if m.state.conn != nil {
			m.state.conn.queue.add(allSessions, needJobs)
		}
	case "s", "a", "A":
		var err error
		if m.confirming, err = m.actionFor(key); err != nil {
			m.status = span{red, err.Error()}
		}
	}
}

func (m *model) openTab(t tab) {
	m.list.tab = t
	m.list.cursor = 0
	m.zoom = min(m.zoom, split)
}

func (m *model) move(by int) {
	if m.zoom == jobOnly {
		m.pane.scrolledBack = max(0, m.pane.scrolledBack-by)
	} else {
		m.list.move(by)
	}
}

func (m *model) actionFor(key string) (*action, error) {
	j := m.selectedJob()
	switch {
	case j == nil:
		return nil, errors.New("select a job first")
	case m.state.conn == nil:
		return nil, errors.New("not connected")
	case key == "s":
		return stopAction(m.state.routeTo(j), j)
	case key == "a":
		return adoptAction(m.state.conn, j, j.owner)
	default:
		return adoptAction(m.state.conn, j, m.self)
	}
}

func (m *model) perform(a *action) tea.Cmd {
	return func() tea.Msg {
		outcome, err := a.do(m.ctx)
		if err != nil {
			return actionEnded{span{red, err.Error()}}
		}
		return actionEnded{span{green, outcome}}
	}
}

// followSelection makes the pane follow the selected job, if one is to be shown.
func (m *model) followSelection() {
	var wanted route
	if j := m.selectedJob(); j != nil && m.zoom != listOnly {
		wanted = m.state.routeTo(j)
	}
	old := m.pane.detail
	if old.route == wanted {
		old.noteOwnerFetches(codec.OrZero(m.state.sessions[old.owner]).fetches)
		return
	}
	m.pane.detail = old.replace(m.ctx, m.background, wanted)
}
