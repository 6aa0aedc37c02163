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

// evidence ranks how strongly a daemon's output suggests that a port is the one
// on which its application serves.
type evidence int

const (
	debugger  evidence = iota - 2 // a debugger's port, which never makes a daemon ready
	auxiliary                     // metrics, live reloading and the like
	unmentioned
	mentioned
	printedAsURL
)

// nodeInspector is the default port of `node --inspect`. It counts as a debugger's
// even if Node's message about it was redirected elsewhere.
const nodeInspector = 9229

var (
	printedURL  = regexp.MustCompile("https?://[^\\s\"'<>`]+")
	printedPort = regexp.MustCompile(`(?i)(?:[\w\]* ]:|\bport\W{1,3}|\baddress: )(\d{2,5})\b`)
	// debuggerLine matches what the debuggers of Node, Deno, Chrome, Java, Delve and Ruby print.
	debuggerLine  = regexp.MustCompile(`(?i)(debugger|devtools) (is )?(listening|can attach)|transport dt_socket|API server listening at: `)
	auxiliaryLine = regexp.MustCompile(`(?i)\b(metrics|prometheus|pprof|profiler|inspector|debugger|debugpy|hmr|live.?reload|admin|health)\b`)
)

// printedAddresses is what a daemon has printed about each port.
type printedAddresses map[int]printedAddress

type printedAddress struct {
	evidence evidence
	url      url.URL // if one was printed
}

// scan adds the addresses in one line of output.
func (a printedAddresses) scan(line string) {
	line = ansi.Strip(line)
	if debuggerLine.MatchString(line) {
		a.scanPorts(line, debugger)
		return
	}
	asURL := printedAsURL
	asPort := mentioned
	// Only the text before a URL counts, because its path may contain one of those words too.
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
			a.add(port, printedAddress{asURL, *parsed})
		}
	}
	a.scanPorts(line, asPort)
}

func (a printedAddresses) scanPorts(line string, e evidence) {
	for _, match := range printedPort.FindAllStringSubmatch(line, -1) {
		port, _ := strconv.Atoi(match[1]) // the pattern matches only digits
		a.add(port, printedAddress{evidence: e})
	}
}

// add records evidence for a port. The first evidence is kept, with two
// exceptions. A bare mention gives way to anything else, because a time of day
// can look like one. And a plain URL overrides an auxiliary label.
func (a printedAddresses) add(port int, found printedAddress) {
	const maxPorts = 256
	known, seen := a[port]
	switch {
	case !seen && len(a) < maxPorts,
		seen && known.evidence == mentioned && found.evidence != mentioned,
		seen && known.evidence == auxiliary && found.evidence == printedAsURL:
		a[port] = found
	}
}

func (a printedAddresses) evidence(port int) evidence {
	if _, seen := a[port]; !seen && port == nodeInspector {
		return debugger
	}
	return a[port].evidence
}

// choose returns the listener that most likely belongs to the application, or the
// first of several that are equally likely. If wanted is not 0, only that port counts.
func (a printedAddresses) choose(listeners []netip.AddrPort, wanted int) (best netip.AddrPort, found bool) {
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

// url combines the address that is listened on with the scheme, path and query that were printed.
func (a printedAddresses) url(listener netip.AddrPort) string {
	printed := a[int(listener.Port())].url
	u := url.URL{Scheme: cmp.Or(printed.Scheme, "http"), Host: hostOf(listener), Path: printed.Path, RawPath: printed.RawPath, RawQuery: printed.RawQuery}
	if u.Scheme == "https" && printed.Hostname() == "localhost" { // the certificate is for that name
		u.Host = printed.Host
	}
	if u.Path == "/" && u.RawQuery == "" {
		u.Path = ""
	}
	return u.String()
}

// hostOf returns a host and port that reach the listener. It keeps to the
// listener's IP version, because another process may use the same port in the other.
func hostOf(address netip.AddrPort) string {
	switch address.Addr() {
	case netip.IPv4Unspecified():
		return fmt.Sprintf("127.0.0.1:%d", address.Port())
	case netip.IPv6Unspecified(): // usually serves both versions, and a machine may have only one
		return fmt.Sprintf("localhost:%d", address.Port())
	}
	return address.String()
}
