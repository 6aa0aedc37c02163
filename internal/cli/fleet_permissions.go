package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/jobcar/jobcar/internal/fleet"
)

type permissionsFlags struct {
	Session string   `json:"name" required:"true" help:"the session's name"`
	Submit  []string `json:"submit" help:"a pool that it may queue jobs for (repeatable)"`
	Serve   []string `json:"serve" help:"a pool whose jobs it may run (repeatable)"`
	Watch   []string `json:"watch" help:"a pool whose queue it may read, as for an autoscaler (repeatable)"`
	Format  string   `json:"format" oneof:"conf nsc json" help:"what to print (default: conf, or json with --json)"`
}

// printPermissions prints in the chosen format also when stdout is a file, since that is
// where it usually goes.
func (fc fleetCommands) printPermissions(_ context.Context, f *permissionsFlags) error {
	s, err := fc.target.Given.Resolve()
	if err != nil {
		return err
	}
	user, err := fleet.NewUser(fleet.Grant{Member: fleet.Member{Session: f.Session}, Submit: f.Submit, Serve: f.Serve, Watch: f.Watch}, s.APIPrefix())
	if err != nil {
		return err
	}
	format := cmp.Or(f.Format, "conf")
	if f.Format == "" && fc.out.forceJSON {
		format = "json"
	}
	text := map[string]string{"conf": user.Conf(), "nsc": user.NSC(), "json": user.JSON()}[format]
	controlLine, err := user.ControlLine()
	if err != nil {
		return err
	}
	if format != "conf" {
		fmt.Fprintf(os.Stderr, "jobcar: a JWT with these permissions needs `max_control_line: %d` on the servers\n", controlLine)
	}
	fmt.Fprintln(os.Stderr, "jobcar: to seal env and secret, give each session --seal_key, with a file from `jobcar fleet key`")
	_, err = fmt.Println(text)
	return err
}
