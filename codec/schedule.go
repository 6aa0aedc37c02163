package codec

import "cmp"

// The values of a start's priority. An empty one is PriorityNormal.
const (
	PriorityHigh   = "high"
	PriorityNormal = "normal"
	PriorityLow    = "low"
)

// The values of a start's retry_on. An empty one is RetryLost.
const (
	RetryLost   = "lost"   // only an attempt whose outcome cannot be known
	RetryFailed = "failed" // any attempt that fails
)

// checkSchedule checks the parameters that say when, and how often, a job runs.
func (p *StartParams) checkSchedule() error {
	if p.RetryOn != "" && p.MaxAttempts == 0 {
		return InvalidArgument.Errorf("retry_on needs max_attempts")
	}
	var err error
	for _, id := range p.After {
		if id == "" {
			return InvalidArgument.Errorf("after must not hold an empty id")
		}
		err = cmp.Or(err, checkKey("after", id))
	}
	return err
}
