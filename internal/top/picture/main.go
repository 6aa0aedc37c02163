// Command picture runs some real jobs in a temporary home, opens `jobcar top` on
// them in tmux, and prints the screen as SVG. From the repository's root:
//
//	go run ./internal/top/picture >docs/top.svg
package main

import (
	"cmp"
	"fmt"
	"html"
	"log"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"unicode/utf8"
)

const columns, rows = 100, 28

const scene = `
home=$(mktemp -d)
unset "${!JOBCAR_@}" NO_COLOR
export JOBCAR_HOME=$home/home PATH=$home:$PATH LC_ALL=C.UTF-8
tmux() { command tmux -S "$home/tmux" -f /dev/null "$@"; }
shows() { for _ in {1..600}; do tmux capture-pane -p | grep -q "$1" && return; sleep 0.1; done; false; }
start() { jobcar start --background "$@" | sed 's/.*"job_id":"\([^"]*\)".*/\1/'; }
ended() { jobcar logs --follow "$1"; }
go build -o "$home" ./cmd/jobcar
trap 'tmux kill-server; jobcar down; rm -r "$home"' EXIT
exec 3>&1 >/dev/null

export JOBCAR_SESSION=docs
ended "$(start 'wc -w docs/*.md' 'count the words in the manual')"
jobcar session new

export JOBCAR_SESSION=api
jobcar start 'go vet ./subjects' 'vet the subjects package'
ended "$(start 'grep -r TODO epoch' 'look for unfinished work')"
ended "$(start 'go test -count 1 ./subjects ./codec ./epoch ./internal/ring ./internal/screen' 'run the unit tests')"
jobcar daemon start "'$1' serve" 'serve the docs'
start --type task --agent_id reviewer --description 'review the delivery code' --command '
  jobcar start "git log -20 delivery" "read its history"
  jobcar start "while go test -count 1 ./epoch; do sleep 1; done" "hunt for a flaky test"'

tmux new-session -d -x "$2" -y "$3" 'jobcar top' \; set status off
shows 'flaky test .*[2-9]s'
tmux send-keys Down Down Down Down Down Enter
shows published
shows '^ok'
tmux capture-pane -p -e -N >&3
`

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 { // the scene's daemon
		log.Fatal(http.ListenAndServe("127.0.0.1:0", http.FileServer(http.Dir("docs"))))
	}
	self, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	cmd := exec.Command("bash", "-ec", scene, "scene", self, fmt.Sprint(columns), fmt.Sprint(rows))
	cmd.Stderr = os.Stderr
	screen, err := cmd.Output()
	if err != nil {
		log.Fatal(err)
	}
	draw(string(screen))
}

// pen is the state that a terminal's "select graphic rendition" changes.
type pen struct {
	colour               string
	bold, faint, reverse bool
}

func (p *pen) set(parameters string) {
	for code := range strings.SplitSeq(parameters, ";") {
		switch code {
		case "0":
			*p = pen{}
		case "1":
			p.bold = true
		case "2":
			p.faint = true
		case "7":
			p.reverse = true
		case "31", "32", "33", "36", "39":
			p.colour = map[string]string{"31": "#ff7b72", "32": "#56d364", "33": "#e3b341", "36": "#56d4dd"}[code]
		}
	}
}

func draw(screen string) {
	const cell, step, margin, paper, ink, faintInk = 8.43, 18, 12, "#0d1117", "#e6edf3", "#8b949e"
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %d" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="14" xml:space="preserve">
<title>jobcar top</title>
<rect width="100%%" height="100%%" rx="8" fill=%q/>
`, columns*cell+2*margin, rows*step+2*margin, paper)
	var p pen
	x := 0
	y := 0
	for _, piece := range regexp.MustCompile(`\x1b\[([\d;]*)m|\n|[^\x1b\n]+`).FindAllStringSubmatch(screen, -1) {
		text := piece[0]
		if text == "\n" {
			x = 0
			y++
			continue
		} else if text[0] == '\x1b' {
			p.set(piece[1])
			continue
		}
		cells := utf8.RuneCountInString(text)
		left := margin + cell*float64(x)
		top := margin + step*y
		fill := cmp.Or(p.colour, ink)
		weight := "normal"
		if p.bold {
			weight = "bold"
		}
		if p.faint {
			fill = faintInk
		} else if p.reverse {
			fmt.Printf("<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=%q/>\n", left, top, cell*float64(cells), step, ink)
			fill = paper
		}
		if text = strings.TrimRight(text, " "); text != "" {
			fmt.Printf("<text x=\"%.1f\" y=\"%d\" textLength=\"%.1f\" fill=%q font-weight=%q>%s</text>\n",
				left, top+step-4, cell*float64(utf8.RuneCountInString(text)), fill, weight, html.EscapeString(text))
		}
		x += cells
	}
	fmt.Println("</svg>")
}
