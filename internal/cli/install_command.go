package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/harness/install"
	"github.com/jobcar/jobcar/internal/settings"
)

// ownCommand returns how an adapter is to run this program, with the global flags that
// it was given. It uses the bare name if that will lead here, since it survives an
// upgrade. The plan has the link that this needs, if any.
func (a agentCommands) ownCommand(cmd *cobra.Command) (install.Command, install.Plan, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	link := install.Link(program)
	if found, err := install.FindProgram(); link != nil || err == nil && sameFile(found, program) {
		program = install.Program
	} else if !strings.Contains(filepath.Base(program), install.Program) {
		return nil, nil, codec.InvalidArgument.Errorf("this program's name must hold \"jobcar\", by which uninstall knows its hooks")
	}
	c := install.Command{program}
	if a.flags.home != "" {
		c = append(c, "--home="+string(a.target.Home))
	}
	if a.flags.session != "" {
		c = append(c, "--session="+a.flags.session)
	}
	for _, p := range settings.All() {
		if flag := cmd.Flag(p.Name); flag != nil && flag.Changed {
			c = append(c, "--"+p.Name+"="+strings.Join(a.target.Given[p.Name], ","))
		}
	}
	return c, link, nil
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // SameFile is false for a nil
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// sharedCommand returns a command that can be committed: without this machine's paths,
// and without a URL that holds a login. The warnings say what it has left out.
func sharedCommand(h *harness.Harness, own install.Command) (shared install.Command, warnings []harness.Warning) {
	orLocal := ", or use `jobcar install " + h.Name + " --local` instead"
	shared = install.Command{install.Program}
	if own[0] != install.Program {
		_, err := install.FindProgram()
		warnings = append(warnings, harness.Warning{
			Problem: "a project's adapter runs jobcar from PATH, which does not lead to this program",
			Fix:     "put it on PATH as jobcar" + orLocal,
			Blocks:  err != nil,
		})
	}
	for _, flag := range own[1:] {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		if !filepath.IsAbs(value) && !strings.Contains(value, "@") {
			shared = append(shared, flag)
			continue
		}
		warnings = append(warnings, harness.Warning{
			Problem: fmt.Sprintf("--%s was left out, since a project's adapter may be committed", name),
			Fix:     fmt.Sprintf("set %s where you start %s%s", variable(name), h.Name, orLocal),
		})
	}
	if local, err := localScope(); err == nil && local.Repository != nil && h.Installed(local) {
		warnings = append(warnings, harness.Warning{
			Problem: "there is a local adapter here, so Git ignores some of these files",
			Fix:     "run `jobcar uninstall " + h.Name + " --local`, and then install again",
		})
	}
	return shared, warnings
}
