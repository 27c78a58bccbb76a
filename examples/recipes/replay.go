package recipes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

// tape keeps the answers to tool calls in dir, one in each file. It writes them if
// record is set. Otherwise it answers from them, and calls no server.
func tape(dir string, record bool) clientmanager.Interceptor {
	return func(next clientmanager.Invoker) clientmanager.Invoker {
		return func(ctx context.Context, req *clientmanager.Request) (mcp.Result, error) {
			call, ok := req.Params.(*mcp.CallToolParams)
			if !ok {
				return next(ctx, req)
			}
			key := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", req.Server, call.Name, call.Arguments))
			path := filepath.Join(dir, fmt.Sprintf("%x.json", key[:8]))
			if !record {
				return readAnswer(path)
			}
			res, err := next(ctx, req)
			if err != nil {
				return nil, err
			}
			data, err := json.MarshalIndent(res, "", "  ")
			return res, errors.Join(err, os.WriteFile(path, data, 0o600))
		}
	}
}

func readAnswer(path string) (mcp.Result, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("this call was not recorded: %w", err)
	}
	var res mcp.CallToolResult
	var exact struct{ StructuredContent json.RawMessage } // the SDK would round large integers
	err = errors.Join(json.Unmarshal(data, &res), json.Unmarshal(data, &exact))
	if exact.StructuredContent != nil {
		res.StructuredContent = exact.StructuredContent
	}
	return &res, err
}
