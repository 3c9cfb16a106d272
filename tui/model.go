package tui

import (
	"time"

	"charm.land/bubbles/v2/spinner"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// model is the state of the viewer.
type model struct {
	viewer        Viewer
	docs          []*document // the inputs, or an input and its what-if
	width, height int
	profile       colorprofile.Profile
	theme         *paint.Theme

	place
	trail []place // where following a wait came from, for Esc
	top   int     // the first row on the screen

	both     bool         // show both documents, and not only the cursor's
	open     map[int]bool // ranks whose lanes show
	memory   bool
	byPhase  bool // transfers have the colour of their phase
	critical bool
	filter   *filter
	search   *search
	drag     *drag

	// What lies over the timeline and takes the keys, the topmost first.
	prompt *prompt
	page   *page
	picker *picker

	notice []paint.Line // stands in for the panel until the next key
	trial  trial
}

// place is where the user is looking.
type place struct {
	start, length time.Duration // the window
	row           row
	at            time.Duration // the cursor
	pointing      bool          // false until the cursor is first used; the panel then gives an overview
	pick          pick
}

// pick is what a key has selected. When it is empty, the selection is whatever is under the cursor.
type pick struct {
	wait     *traces.Wait
	span     *traces.Ref
	kind     waitKind // with nth, the place of the wait in its ranking
	nth      int
	followed *traces.Wait // the wait that the span was reached from
	steps    int          // how many ops back from it
	past     bool         // its origin has been passed
}

func newModel(v Viewer, docs []*document, width, height int) *model {
	m := &model{
		viewer: v, docs: docs, width: width, height: height, both: len(docs) == 2,
		theme: paint.NewTheme(colorprofile.ANSI256, false), open: map[int]bool{},
	}
	m.trial.spinner = spinner.New(spinner.WithSpinner(spinner.MiniDot))
	m.row, m.length, m.at = row{lane: ownRow}, m.end(), docs[0].chart.End/2
	if m.both {
		m.announce()
	} else if len(docs[0].Steps) > 1 {
		m.showStep(docs[0].typicalStep())
	}
	// A trace of a rank or two says most with its lanes open.
	if len(docs[0].Timeline.Ranks) <= 2 {
		m.toggleAllLanes()
		if len(m.rows()) > m.height-chrome-minPanel {
			clear(m.open)
		}
	}
	return m
}

// doc is the document that the cursor is in.
func (m *model) doc() *document { return m.docs[m.row.doc] }

// end is where the time axis stops.
func (m *model) end() (end time.Duration) {
	for _, d := range m.docs {
		end = max(end, d.chart.End)
	}
	return end
}

func (m *model) Init() tea.Cmd { return tea.RequestBackgroundColor }

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.ColorProfileMsg:
		m.profile, m.theme = msg.Profile, paint.NewTheme(msg.Profile, m.theme.Light())
	case tea.BackgroundColorMsg:
		m.theme = paint.NewTheme(m.profile, !msg.IsDark())
	case tea.KeyPressMsg:
		cmd = m.press(msg)
	case tea.PasteMsg:
		if m.prompt != nil {
			m.prompt.edit(msg)
		}
	case tea.MouseMsg:
		m.mouse(msg)
	case compiled:
		m.adopt(msg)
	case advised:
		m.adoptAdvice(msg)
	case spinner.TickMsg:
		if m.trial.busy {
			m.trial.spinner, cmd = m.trial.spinner.Update(msg)
		}
	}
	m.scroll()
	return m, cmd
}

// press gives a key to the topmost thing on the screen.
func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	switch key.String() {
	case "ctrl+c":
		return tea.Quit
	case "ctrl+z":
		return tea.Suspend
	}
	hadNotice := m.notice != nil
	m.notice = nil
	if m.prompt == nil && m.page != nil && m.page.menu != nil {
		if cmd, taken := m.pressMenu(key); taken {
			return cmd
		}
	}
	switch {
	case m.prompt != nil:
		return m.pressPrompt(key)
	case m.page != nil && m.pressPage(key), hadNotice && key.String() == "esc":
		return nil
	case m.picker != nil:
		if cmd, taken := m.pressPicker(key); taken {
			return cmd
		}
	}
	return m.pressTimeline(key)
}

func (m *model) View() tea.View {
	v := tea.NewView(m.frame().Render(m.theme))
	v.AltScreen, v.MouseMode = true, tea.MouseModeCellMotion
	return v
}

// say puts a sentence in the panel.
func (m *model) say(sentence string) { m.notice = []paint.Line{paint.Text(paint.Plain, sentence)} }

// back undoes one thing: a step along a wait, a search, a filter, a highlight, the selection, or the zoom.
func (m *model) back() {
	switch n := len(m.trail); {
	case n > 0:
		m.place, m.trail = m.trail[n-1], m.trail[:n-1]
	case m.search != nil:
		m.search = nil
	case m.filter != nil:
		m.filter, m.pick.kind = nil, ""
	case m.critical:
		m.critical = false
	case m.pointing:
		m.pointing, m.pick = false, pick{}
	default:
		m.zoomOut()
	}
}
