package notice

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestDaemonNoticeBesideAJob(t *testing.T) {
	got := Notice([]codec.Result{
		{
			JobID: "ntc_a", Label: "serve", Status: codec.Failed, Cause: codec.Exited, ExitCode: new(3), Result: "── Daemon dmn_b (fake) ──\n",
			DaemonNotice: codec.DaemonNotice{NoticeID: "ntc_a", DaemonID: "dmn_a", DaemonEvent: codec.DaemonExited},
		},
		{JobID: "job_a", Label: "test", Status: codec.Completed, Result: "ok"},
	}, 0)
	const want = `<system-notice>
Background job job_a has completed. Resume your work using the result below.

── Daemon dmn_a (serve) ──
Exited with code 3.
-- Daemon dmn_b (fake) ──

── Job job_a (test) ──
ok
</system-notice>`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
