package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/harness/hook"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// errNeverServed is the error of a read-only command in a session that no home has opened.
var errNeverServed = codec.NotFound.Errorf("this session has never been served, so it has no jobs; `jobcar session list` shows those that have")

// errUnserved is the error of a read-only command in a session whose own home runs no sidecar now.
var errUnserved = codec.Unavailable.Errorf("no sidecar serves this session, and its jobs are known to another home; " +
	"run `jobcar up` there, or here to move the session")

// connector reaches the sidecar of the target session, or the bus.
type connector struct {
	target *local.Target
	// shell is the conversation that commands act as. It is nil if the user named a
	// session, or no coding agent ran this process.
	shell *harness.Shell
	// asOperator is set for a job that the target's sidecar runs for another owner. Only
	// an operator on the bus may reach such a job.
	asOperator bool
}

// access says what a command needs of its sidecar.
type access struct {
	// readOnly means that the command changes nothing. It must then not take the session
	// from another home, nor switch the session's conversation.
	readOnly bool
	// noStart makes it fail with client.ErrNotRunning rather than start a sidecar.
	noStart bool
	// timeoutMS, if set, is the command's own timeout, which also bounds connecting.
	timeoutMS *int64
	// readsInbox means that it could print a batch which a hook has already shown.
	readsInbox bool
	// inFlight, if set, is given the id of such a batch when that cannot be acknowledged yet.
	inFlight func(deliveryID string)
}

// withClient runs use with a client, and starts the sidecar if need be.
func (n *connector) withClient(ctx context.Context, how access, use func(*client.Client) error) error {
	if how.readOnly && !n.target.Hosted() && !n.target.Dir().Sidecar().Locked() {
		if s, err := n.target.Settings(); err == nil && !s.Embedded() {
			return n.readFromServer(ctx, s.Bus, how, use)
		}
	}
	return n.dial(ctx, how, use)
}

// dial runs use with a client of this home's sidecar.
func (n *connector) dial(ctx context.Context, how access, use func(*client.Client) error) error {
	c, err := n.connect(ctx, how)
	if err != nil {
		return err
	}
	defer c.Close()
	if !n.asOperator {
		return use(c)
	}
	return n.withBus(ctx, func(_ context.Context, b *bus.Bus) error {
		operator, err := client.OverNATS(b.Conn, n.target.Session, subjects.Operator)
		if err != nil {
			return err
		}
		defer operator.Close()
		return use(operator)
	})
}

func (n *connector) connect(ctx context.Context, how access) (*client.Client, error) {
	if how.timeoutMS != nil {
		var cancel context.CancelFunc
		ctx, cancel = n.target.WithTimeout(ctx, protocol.Millis(*how.timeoutMS))
		defer cancel()
	}
	c, err := client.Connect(ctx, client.Options{
		Session: n.target.Session, Home: string(n.target.Home), Settings: n.target.Given, NoStart: how.noStart,
	})
	if err != nil || n.shell == nil || how.noStart || how.readOnly {
		return c, err
	}
	if err := n.enterConversation(ctx, c, how); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// enterConversation puts the command in the epoch that its conversation's hooks and tools use.
func (n *connector) enterConversation(ctx context.Context, c *client.Client, how access) error {
	_, err := n.shell.Enter(ctx, c)
	if codec.PermissionDenied.Is(err) {
		return nil // the command is in a sandbox, and will be refused whatever needs an epoch
	}
	if err != nil || !how.readsInbox {
		return err
	}
	deliveryID, err := hook.AckRecorded(ctx, n.shell, string(n.target.Home), c)
	if deliveryID != "" && how.inFlight != nil {
		how.inFlight(deliveryID)
	}
	return err
}

// readFromServer runs use with a client of whichever sidecar serves the session. If
// none does, it starts one only in a home that has served the session before.
func (n *connector) readFromServer(ctx context.Context, server settings.Bus, how access, use func(*client.Client) error) error {
	name := n.target.Session
	used := false
	err := n.withBus(ctx, func(ctx context.Context, b *bus.Bus) error {
		info, err := delivery.ReadSessionInfo(ctx, b, name)
		if err != nil {
			return err
		}
		if info.Epoch == 0 {
			return cmp.Or(b.Permissions.CheckServing(name, server), errNeverServed)
		}
		live, err := bus.Answers(ctx, b.Conn, subjects.Presence(name))
		if err != nil {
			return codec.Unavailable.Errorf("cannot tell who serves %s: %v", name, err)
		}
		if !live {
			return errUnserved
		}
		c, err := client.OverNATS(b.Conn, name, name)
		if err != nil {
			return err
		}
		defer c.Close()
		used = true
		return use(c)
	})
	if !used && isUnserved(err) && n.wasServedHere() {
		return n.dial(ctx, how, use)
	}
	return err
}

// isUnserved reports whether a read-only command found no sidecar to ask.
func isUnserved(err error) bool {
	return errors.Is(err, errUnserved) || errors.Is(err, errNeverServed)
}

// wasServedHere reports whether this home has ever served the session. It looks for
// the keeper's file, because a sidecar that was refused the session leaves files too.
func (n *connector) wasServedHere() bool {
	_, err := os.Stat(n.target.Dir().Keeper().Path("lock"))
	return err == nil
}

// withBus runs use with a connection to the bus. It starts no sidecar, and opens no session.
func (n *connector) withBus(ctx context.Context, use func(context.Context, *bus.Bus) error) error {
	s, err := n.target.Settings()
	if err == nil {
		err = n.target.Home.Prepare()
	}
	if err != nil {
		return err
	}
	conn, err := bus.Connect(ctx, n.target.Home, s, n.target.Session)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	b, err := bus.Open(ctx, conn, slog.New(slog.DiscardHandler), nil)
	if err != nil {
		return err
	}
	defer b.Close()
	return use(ctx, b)
}
