package shipping

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
)

// Transfer gives a result to another owner, who could not read its body where it is. It
// copies the body, calls give with the result as the new owner gets it, and then removes
// the old body. from and to are addresses. It needs an operator's permissions.
func (s *Shipper) Transfer(ctx context.Context, result codec.Result, from, to string, give func(codec.Result) error) error {
	old := codec.OrZero(result.Stored).Body
	if old == nil {
		return give(result)
	}
	oldPlace := blob.Outputs(from, result.Runner, result.JobID)
	source, err := s.blobs.Open(ctx, oldPlace, *old)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	// The same key, so that a repeat writes over the copy that it began.
	copied, err := s.blobs.Put(ctx, blob.Outputs(to, result.Runner, result.JobID), source, blob.Options{Keep: s.cfg.Settings.KeepBodies(), Key: old.Key})
	switch {
	case codec.NotFound.Is(err): // reading a part says so
	case err != nil:
		return err
	default:
		result.Stored = new(*result.Stored)
		result.Stored.Body = &copied
	}
	if err := give(result); err != nil {
		return err
	}
	_ = s.blobs.Remove(ctx, oldPlace, old.Key) // or else it goes with its old owner's record, or its TTL
	return nil
}
