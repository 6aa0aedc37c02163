package delivery

import (
	"cmp"
	"context"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// A SessionInfo is on a subject that everybody knows, and its stream keeps one message for each
// subject. So any member of a fleet can replace it with one of the server's replies (see
// bus.Stored.Genuine). Each change of it is therefore also appended to the stream of claims,
// where nothing is replaced. Readers go there when they find the first one overwritten.

// saveInfoCopy appends a copy of a session's info, unless the latest one says the same and
// never expires. An ephemeral session has none, since it could not remove them.
func saveInfoCopy(ctx context.Context, b *bus.Bus, session string, info SessionInfo, seq uint64, keep time.Duration) error {
	subject := subjects.SessionInfoCopy(session)
	if !b.Permissions.Isolated || !b.Permissions.May(subject) { // credentials from an older jobcar do not allow it
		return nil
	}
	latest, err := readInfoCopy(ctx, b, session)
	if err != nil || keep == 0 && latest.Epoch == info.Epoch && latest.Closed == info.Closed && latest.OnlyFrom == info.OnlyFrom {
		return err
	}
	info.Seq = seq
	info.Host = "" // a running sidecar writes the first one again, so a reader of this one finds none
	_, err = b.Store(ctx, bus.Write{Subject: subject, Body: marshal.Pack(info), Keep: keep})
	return err
}

// readInfoCopy returns the latest copy of a session's info, or the zero SessionInfo.
func readInfoCopy(ctx context.Context, b *bus.Bus, session string) (latest SessionInfo, err error) {
	subject := subjects.SessionInfoCopy(session)
	if !b.Permissions.Isolated || !b.Permissions.May(subjects.ClaimStream.Reader(subjects.Any, subject)) {
		return latest, nil
	}
	err = b.Scan(ctx, subjects.ClaimStream, subject, 0, func(stored *bus.Stored) error {
		info, err := decodeSessionInfo(stored)
		if err == nil && info.Seq >= latest.Seq { // a sidecar that was replaced may have written last
			latest = info
		}
		return err
	})
	return latest, err
}

// infoIn returns the info that is stored on a session's subject or, if that has been
// overwritten, its copy.
func infoIn(ctx context.Context, b *bus.Bus, stored *bus.Stored) (SessionInfo, error) {
	if stored.Genuine() {
		return decodeSessionInfo(stored)
	}
	info, err := readInfoCopy(ctx, b, subjects.SessionOf(stored.Subject))
	if info.Epoch != 0 {
		info.writtenAt = stored.Time // the session may have been served until then
	}
	return info, err
}

// scanInfos visits the readable info of each session that matches address.
func scanInfos(ctx context.Context, b *bus.Bus, address string, visit func(address string, info SessionInfo)) error {
	var all []*bus.Stored
	err := b.ScanAll(ctx, subjects.SessionStream, subjects.SessionInfo(address), func(stored *bus.Stored) { all = append(all, stored) })
	for _, stored := range all {
		// An unreadable one is skipped, so that one session cannot break the listing.
		if info, err := infoIn(ctx, b, stored); err == nil && info.Epoch != 0 {
			visit(subjects.SessionOf(stored.Subject), info)
		}
	}
	return cmp.Or(err, ctx.Err())
}
