package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/internal/harness"
)

// hideFromOtherHarnesses offers no tools to a harness that has started the server of
// another harness's adapter. Its calls could not name a conversation, so all would
// fail.
func (s *server) hideFromOtherHarnesses(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		if err != nil || s.Harness == nil || !harness.OfClient(clientName(request)).StartsOthersServers() {
			return result, err
		}
		switch result := result.(type) {
		case *sdk.InitializeResult:
			result.Instructions = ""
		case *sdk.ListToolsResult:
			result.Tools = []*sdk.Tool{}
		}
		return result, nil
	}
}

func clientName(request sdk.Request) string {
	if named, ok := request.(interface{ ClientInfo() *sdk.Implementation }); ok && named.ClientInfo() != nil {
		return named.ClientInfo().Name
	}
	return ""
}
