package listing

import (
	"maps"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// CopyTools returns a listing that the caller may change. On the stateless
// protocol the SDK keeps the original, and reads its names and input schemas.
func CopyTools(listed *mcp.ListToolsResult) *mcp.ListToolsResult {
	own := *listed
	own.Tools = slices.Clone(listed.Tools)
	for i, tool := range own.Tools {
		ownTool := *tool
		ownTool.InputSchema = copyJSON(tool.InputSchema)
		own.Tools[i] = &ownTool
	}
	return &own
}

func copyJSON(value any) any {
	switch value := value.(type) {
	case map[string]any:
		own := maps.Clone(value)
		for key, member := range own {
			own[key] = copyJSON(member)
		}
		return own
	case []any:
		own := slices.Clone(value)
		for i, item := range own {
			own[i] = copyJSON(item)
		}
		return own
	}
	return value
}
