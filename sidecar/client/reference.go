package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
)

// fetch fills in the data, images and lists of files that a reply only refers to. One that has
// gone with its runner says so, and does not hold up the result.
func (c *Client) fetch(ctx context.Context, reply any) error {
	carrier, ok := reply.(interface{ Carried() []codec.Result })
	if !ok {
		return nil
	}
	var cancelled error
	get := func(uri string) ([]byte, string) {
		var data bytes.Buffer
		if err := c.Read(ctx, uri, &data); err != nil {
			cancelled = context.Cause(ctx)
			return nil, err.Error()
		}
		return data.Bytes(), ""
	}
	for _, r := range resultsIn(reply, carrier.Carried()) {
		if err := c.completeFileList(ctx, r); err != nil {
			cancelled = context.Cause(ctx)
			r.FilesError = err.Error()
		}
		if s := r.Structured; s != nil && s.DataURI != "" {
			if data, failure := get(s.DataURI); json.Valid(data) {
				s.Data = codec.RawJSON(data)
			} else {
				s.DataError = cmp.Or(failure, "what was fetched is not JSON")
			}
		}
		for i := range r.Images {
			r.Images[i].Data, r.Images[i].DataError = get(r.Images[i].DataURI)
		}
	}
	if batch, ok := reply.(*codec.Batch); ok && batch.Message != nil {
		notice.Attach(batch.Message, batch.Results)
	}
	return cancelled
}

// resultsIn returns a reply's own results, so that they can be changed. Of a reply with
// a single one, carried has only a copy.
func resultsIn(reply any, carried []codec.Result) (results []*codec.Result) {
	if len(carried) == 0 {
		return nil
	}
	switch r := reply.(type) {
	case *codec.Result:
		return []*codec.Result{r}
	case *codec.StartReply:
		return []*codec.Result{r.Result}
	case *codec.WaitReply:
		return []*codec.Result{r.Result}
	}
	for i := range carried {
		results = append(results, &carried[i])
	}
	return results
}
