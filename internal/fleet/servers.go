package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
)

// Layout says where a fleet's servers are.
type Layout struct {
	Dir    string   `json:"dir" required:"true" help:"the directory to make the files in"`
	Listen string   `json:"listen" help:"HOST:PORT of a single server (default 127.0.0.1:4222)"`
	Node   []string `json:"node" help:"HOST or HOST:PORT of one server of a cluster, whose routes use PORT + 2000 (at least three times)"`
	Store  string   `json:"store" help:"the directory for the servers' data, as they see it (default DIR/data)"`
	Cert   string   `json:"cert" help:"the servers' TLS certificate, as they see it"`
	Key    string   `json:"key" help:"its key"`
	CA     string   `json:"ca" help:"the authority by which a cluster's servers check each other's certificates"`
}

const (
	defaultPort = 4222
	// routeOffset is added to a server's client port to give its cluster port.
	routeOffset = 2000
	minNodes    = 3
)

// Check refuses a layout that no server would start with.
func (l *Layout) Check() error {
	switch {
	case l.Listen != "" && len(l.Node) > 0:
		return codec.InvalidArgument.Errorf("give listen or node, not both")
	case len(l.Node) > 0 && len(l.Node) < minNodes:
		return codec.InvalidArgument.Errorf("node: a cluster needs at least %d servers", minNodes)
	case (l.Cert == "") != (l.Key == ""), l.CA != "" && l.Cert == "":
		return codec.InvalidArgument.Errorf("give cert and key together, and ca only with them")
	case strings.ContainsFunc(l.Dir+l.Store+l.Cert+l.Key+l.CA, func(r rune) bool { return !unicode.IsPrint(r) }):
		return codec.InvalidArgument.Errorf("a path must not hold control characters")
	}
	return nil
}

type node struct {
	name, host string
	port       int
}

func (n node) address(offset int) string {
	return net.JoinHostPort(n.host, strconv.Itoa(n.port+offset))
}

// parseNode parses the value of the parameter named param.
func parseNode(param, address string) (n node, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil { // it has no port
		host = strings.Trim(address, "[]")
		port = strconv.Itoa(defaultPort)
	}
	invalid := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '.' && r != '-' && r != '_'
	}
	validHost := net.ParseIP(host) != nil || (host != "" && !strings.ContainsFunc(host, invalid))
	maxPort := math.MaxUint16
	if param == "node" {
		maxPort -= routeOffset
	}
	n.port, err = strconv.Atoi(port)
	if err != nil || n.port < 1 || n.port > maxPort || !validHost {
		return n, codec.InvalidArgument.Errorf("%s must be HOST or HOST:PORT, not %.64q", param, address)
	}
	n.host = host
	n.name = strings.NewReplacer(".", "-", ":", "-").Replace(host)
	if n.port != defaultPort {
		n.name += "-" + port
	}
	return n, nil
}

func (l *Layout) nodes() (nodes []node, err error) {
	if len(l.Node) == 0 {
		single, err := parseNode("listen", cmp.Or(l.Listen, "127.0.0.1"))
		single.name = "server"
		return []node{single}, err
	}
	for _, address := range l.Node {
		n, err := parseNode("node", address)
		if err != nil {
			return nil, err
		}
		if n.name+".conf" == accountsFile || slices.ContainsFunc(nodes, func(other node) bool { return strings.EqualFold(other.name, n.name) }) {
			return nil, codec.InvalidArgument.Errorf("node: %s.conf would be written twice", n.name)
		}
		nodes = append(nodes, n)
	}
	return nodes, nil
}

// Made lists the files of a new fleet.
type Made struct {
	URL      string   `json:"url"`
	Servers  []string `json:"servers"`
	Operator string   `json:"operator"`
}

// Init writes the files of a new fleet. It refuses to overwrite another fleet, or any
// server's configuration.
func Init(ctx context.Context, l Layout) (*Made, error) {
	nodes, err := l.nodes()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return nil, codec.InvalidArgument.Errorf("dir: %v", err)
	}
	f, err := lock(ctx, l.Dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	l.Store = cmp.Or(l.Store, f.path("data"))
	for _, path := range []*string{&l.Store, &l.Cert, &l.Key, &l.CA} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return nil, err
		}
	}
	made := &Made{}
	files := map[string]string{}
	routeSecret := rand.Text()
	scheme := "nats://"
	if l.Cert != "" {
		scheme = "tls://"
	}
	var urls []string
	for _, n := range nodes {
		files[n.name+".conf"] = l.config(n, nodes, routeSecret)
		made.Servers = append(made.Servers, f.path(n.name+".conf"))
		urls = append(urls, scheme+n.address(0))
	}
	for _, name := range append([]string{keysFile, accountsFile}, slices.Sorted(maps.Keys(files))...) {
		if _, err := os.Lstat(f.path(name)); err == nil {
			return nil, codec.InvalidArgument.Errorf("%s exists; a new fleet needs a directory of its own", f.path(name))
		}
	}
	made.URL = strings.Join(urls, ",")
	f.keys = keys{
		Version: version, URL: made.URL, Users: map[string]seed{}, Revoked: map[string]int64{},
		Operator: newSeed(nkeys.PrefixByteOperator), System: newSeed(nkeys.PrefixByteAccount), Account: newSeed(nkeys.PrefixByteAccount),
	}
	made.Operator, err = f.issue(operatorName, nil)
	for name, text := range files {
		err = errors.Join(err, home.WriteFile(f.path(name), []byte(text)))
	}
	return made, errors.Join(err, f.writeAccounts())
}

// config returns the configuration file of the server n.
func (l *Layout) config(n node, nodes []node, routeSecret string) string {
	var b strings.Builder
	tls := func(indent, ca string) {
		if l.Cert != "" {
			fmt.Fprintf(&b, "%stls { cert_file: %q, key_file: %q", indent, l.Cert, l.Key)
			if ca != "" {
				fmt.Fprintf(&b, ", ca_file: %q", ca)
			}
			b.WriteString(" }\n")
		}
	}
	store := filepath.Join(l.Store, n.name)
	fmt.Fprintf(&b, "# A server of a jobcar fleet. This file is yours to edit.\n\nserver_name: %q\nlisten: %q\n", n.name, n.address(0))
	tls("", "")
	fmt.Fprintf(&b, "\n# A result is promised to survive a crash, so each write is synced.\njetstream { store_dir: %q, sync_interval: always }\n", store)
	fmt.Fprintf(&b, "\n# This is where revocations arrive.\nresolver { type: full, dir: %q }\ninclude %q\n", filepath.Join(store, "accounts"), accountsFile)
	if len(nodes) > 1 {
		fmt.Fprintf(&b, "\ncluster {\n  name: jobcar\n  listen: %q\n  authorization { user: route, password: %q }\n", n.address(routeOffset), routeSecret)
		tls("  ", l.CA)
		b.WriteString("  routes: [\n")
		for _, other := range nodes {
			fmt.Fprintf(&b, "    %q\n", "nats://route:"+routeSecret+"@"+other.address(routeOffset))
		}
		b.WriteString("  ]\n}\n")
	}
	return b.String()
}
