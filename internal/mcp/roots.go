//nolint:staticcheck // roots are deprecated, and still the only way in which a client names its project
package mcp

import (
	"encoding/json"
	"errors"
	"net/url"
	"path/filepath"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
)

const rootsInput = "roots"

var errNeedsRoots = errors.New("the client's roots are needed")

func askForRoots() *sdk.CallToolResult {
	return &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{rootsInput: &sdk.ListRootsParams{}}}
}

// place starts a local job's working_dir from the project's directory. A server's
// own is often somewhere else.
func (c *call) place(a action, request *sdk.CallToolRequest) error {
	const param = "working_dir"
	if !slices.ContainsFunc(a.params, func(p codec.Param) bool { return p.Name == param }) {
		return nil
	}
	var dir string
	if given, found := c.args[param]; found && json.Unmarshal(given, &dir) != nil {
		return codec.InvalidArgument.Errorf("%s must be a string", param)
	}
	if elsewhere := c.args.text("on") != "" || c.args.text("pool") != ""; elsewhere || filepath.IsAbs(dir) {
		return nil
	}
	project := c.from.Dir
	if roots, answered := request.Params.InputResponses[rootsInput].(*sdk.ListRootsResult); answered {
		project = firstDirectory(roots.Roots)
	} else if project == "" && codec.OrZero(request.ClientCapabilities()).RootsV2 != nil {
		return errNeedsRoots
	}
	if c.args != nil {
		c.args[param] = codec.JSON.Encode(filepath.Join(project, dir))
	}
	return nil
}

func firstDirectory(roots []*sdk.Root) string {
	for _, root := range roots {
		if uri, err := url.Parse(codec.OrZero(root).URI); err == nil && uri.Scheme == "file" {
			return uri.Path
		}
	}
	return ""
}
