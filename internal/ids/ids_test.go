package ids

import "testing"

func TestIDs(t *testing.T) {
	series := NewSeries(JobPrefix)
	seen := map[string]bool{}
	for i := range uint64(seriesLen + 2) {
		id := series.Next()
		if _, n, _ := Split(id); !IsJob(id) || n != i%seriesLen+1 || seen[id] {
			t.Fatalf("id %d is %s", i, id)
		}
		seen[id] = true
	}
	for _, bad := range []string{"", "job_aaaaaaaaaaaa", "job_aaaaaaaaaaaa01", "job_aaaaaaaaaaaa+1", "job_aaaa/../aaaa1", "job_aaaaa.>aaaaa1", "dlv_aaaaaaaaaaaa1"} {
		if IsJob(bad) {
			t.Errorf("%q passes for a job's id", bad)
		}
	}
}
