package recipes

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager"
)

func TestBareSessionAndManagerSideBySide(t *testing.T) {
	server, options := newWorkspaces(), new(mcp.ClientOptions)
	site := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	defer site.Close()
	info, url, in := &mcp.Implementation{Name: "me"}, site.URL, workspace{"platform"}

	bare := func(ctx context.Context) (*mcp.CallToolResult, error) {
		session, err := mcp.NewClient(info, options).Connect(ctx, &mcp.StreamableClientTransport{Endpoint: url}, nil)
		if err != nil {
			return nil, err
		}
		defer session.Close()
		return session.CallTool(ctx, &mcp.CallToolParams{Name: "open-workspace", Arguments: in})
	}
	managed := func(ctx context.Context) (*mcp.CallToolResult, error) {
		m := clientmanager.New(&clientmanager.Options{ClientInfo: info})
		defer m.Close()
		if err := m.Register(clientmanager.ServerEntry{Name: "wiki", URL: url, ClientOptions: options}); err != nil {
			return nil, err
		}
		return m.CallTool(ctx, "wiki", "open-workspace", in)
	}

	want, err := bare(t.Context())
	require.NoError(t, err)
	got, err := managed(t.Context())
	require.NoError(t, err)
	assert.Equal(t, want.Content, got.Content)
	assert.Equal(t, want.StructuredContent, got.StructuredContent)
}
