package keeper

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// evidence is how sure a daemon's output makes it that a port is its app's.
type evidence int

const (
	debugger  evidence = iota - 2 // it never makes a daemon ready
	auxiliary                     // metrics, live reloading and the like
	unmentioned
	mentioned
	printedAsURL
)

// nodeInspector is the port of `node --inspect`, whose own line may have been redirected.
const nodeInspector = 9229

var (
	printedURL  = regexp.MustCompile("https?://[^\\s\"'<>`]+")
	printedPort = regexp.MustCompile(`(?i)(?:[\w\]* ]:|\bport\W{1,3}|\baddress: )(\d{2,5})\b`)
	// These are the lines of Node, Deno, Chrome, Java, Delve and Ruby.
	debuggerLine  = regexp.MustCompile(`(?i)(debugger|devtools) (is )?(listening|can attach)|transport dt_socket|API server listening at: `)
	auxiliaryLine = regexp.MustCompile(`(?i)\b(metrics|prometheus|pprof|profiler|inspector|debugger|debugpy|hmr|live.?reload|admin|health)\b`)
)

// addresses is what a daemon has printed about its ports.
type addresses map[int]printedAddress

type printedAddress struct {
	evidence evidence
	url      url.URL // if one was printed
}

// read takes note of the addresses in one line of output.
func (a addresses) read(line string) {
	line = ansi.Strip(line)
	if debuggerLine.MatchString(line) {
		a.readPorts(line, debugger)
		return
	}
	asURL := printedAsURL
	asPort := mentioned
	// A project's name or a path may have one of those words too, so only a label counts.
	if label, _, _ := strings.Cut(line, "://"); auxiliaryLine.MatchString(label) {
		asURL = auxiliary
		asPort = auxiliary
	}
	for _, text := range printedURL.FindAllString(line, -1) {
		parsed, err := url.Parse(strings.TrimRight(text, ".,;:!)"))
		if err != nil {
			continue
		}
		if port, err := strconv.Atoi(parsed.Port()); err == nil {
			a.note(port, printedAddress{asURL, *parsed})
		}
	}
	a.readPorts(line, asPort)
}

func (a addresses) readPorts(line string, e evidence) {
	for _, match := range printedPort.FindAllStringSubmatch(line, -1) {
		port, _ := strconv.Atoi(match[1]) // it is digits
		a.note(port, printedAddress{evidence: e})
	}
}

// note keeps the first of the best evidence for a port. Its number, which any
// time of day can look like, does not undo what a line has said that the port is for.
func (a addresses) note(port int, found printedAddress) {
	const maxPorts = 256
	known, seen := a[port]
	switch {
	case !seen && len(a) < maxPorts,
		seen && known.evidence == mentioned && found.evidence != mentioned,
		seen && known.evidence == auxiliary && found.evidence == printedAsURL:
		a[port] = found
	}
}

func (a addresses) evidence(port int) evidence {
	if _, seen := a[port]; !seen && port == nodeInspector {
		return debugger
	}
	return a[port].evidence
}

// choose returns the listener that most likely reaches the app, of those with
// the wanted port if that is not 0. Among equals it is the first.
func (a addresses) choose(listeners []netip.AddrPort, wanted int) (best netip.AddrPort, found bool) {
	listeners = slices.DeleteFunc(slices.Clone(listeners), func(l netip.AddrPort) bool {
		if wanted != 0 {
			return int(l.Port()) != wanted
		}
		return a.evidence(int(l.Port())) == debugger
	})
	if len(listeners) == 0 {
		return best, false
	}
	return slices.MaxFunc(listeners, func(x, y netip.AddrPort) int {
		return cmp.Compare(a.evidence(int(x.Port())), a.evidence(int(y.Port())))
	}), true
}

// url has the scheme, path and query that were printed, with the address that is listened on.
func (a addresses) url(listener netip.AddrPort) string {
	printed := a[int(listener.Port())].url
	u := url.URL{Scheme: cmp.Or(printed.Scheme, "http"), Host: hostOf(listener), Path: printed.Path, RawPath: printed.RawPath, RawQuery: printed.RawQuery}
	if u.Scheme == "https" && printed.Hostname() == "localhost" { // which its certificate is for
		u.Host = printed.Host
	}
	if u.Path == "/" && u.RawQuery == "" {
		u.Path = ""
	}
	return u.String()
}

// hostOf names the family that is listened on, since another process may have
// the same port in the other.
func hostOf(address netip.AddrPort) string {
	switch address.Addr() {
	case netip.IPv4Unspecified():
		return fmt.Sprintf("127.0.0.1:%d", address.Port())
	case netip.IPv6Unspecified(): // as a rule both families, of which a machine may have either
		return fmt.Sprintf("localhost:%d", address.Port())
	}
	return address.String()
}
