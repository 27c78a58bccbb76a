package memory_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/clientmanagertest"
	"github.com/mcp-suite/clientmanager/examples/memory"
)

func TestFakeWithTheGeneratedTypes(t *testing.T) {
	m := clientmanager.New(nil)
	defer m.Close()
	server := clientmanagertest.Serve(t, m, memory.ServerName, nil)
	clientmanagertest.Fake(server, "search_nodes", func(_ context.Context, in memory.SearchNodesIn) (memory.SearchNodesOut, error) {
		return memory.SearchNodesOut{Entities: []memory.SearchNodesOutEntitiesItem{{Name: in.Query}}}, nil
	})
	clientmanagertest.Fake(server, "create_entities", func(context.Context, memory.CreateEntitiesIn) (memory.CreateEntitiesOut, error) {
		return memory.CreateEntitiesOut{}, nil
	})
	ctx := t.Context()

	graph := memory.New(m)
	found, err := graph.SearchNodes(ctx, memory.SearchNodesIn{Query: "Ada"})
	require.NoError(t, err)
	assert.Equal(t, "Ada", found.Entities[0].Name)

	_, err = graph.CreateEntities(ctx, memory.CreateEntitiesIn{Entities: []memory.CreateEntitiesInEntitiesItem{{Name: "Ada"}}})
	require.NoError(t, err)
	assert.Equal(t, []string{}, clientmanagertest.Calls[memory.CreateEntitiesIn](server, "create_entities")[0].Entities[0].Observations)
	assert.NoError(t, m.Verify(ctx))
}
