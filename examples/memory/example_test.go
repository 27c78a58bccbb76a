package memory_test

import (
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/examples/memory"
)

func Example() {
	m, ctx := clientmanager.New(nil), context.Background()
	defer m.Close()

	graph := memory.New(m)
	found, err := graph.SearchNodes(ctx, memory.SearchNodesIn{Query: "Ada"})
	fmt.Println(found, err)
}

func Example_imagesAndLinks() {
	m, ctx := clientmanager.New(nil), context.Background()
	defer m.Close()

	res, err := m.CallTool(ctx, memory.ServerName, "search_nodes", memory.SearchNodesIn{Query: "Ada"})
	if err != nil || res.IsError {
		return
	}
	for _, block := range res.Content {
		switch block := block.(type) {
		case *mcp.ImageContent:
			fmt.Println(block.MIMEType, len(block.Data))
		case *mcp.ResourceLink:
			fmt.Println(block.URI)
		}
	}
}
