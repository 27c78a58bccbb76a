package clientmanagertest_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/clientmanagertest"
)

func TestAFakeReplacesARealToolOrAnEarlierFake(t *testing.T) {
	onEveryWiring(t, func(t *testing.T, m *clientmanager.Manager) {
		server := newBoard(&mcp.ServerOptions{PageSize: 1})
		mcp.AddTool(server, &mcp.Tool{Name: "other"}, func(context.Context, *mcp.CallToolRequest, any) (*mcp.CallToolResult, any, error) {
			return nil, nil, nil
		})
		board := clientmanagertest.Serve(t, m, "board", server)
		requirePoints(t, m, 34)
		for points := range 2 {
			clientmanagertest.Fake(board, "get-sprint", answer(sprint{points}))
			requirePoints(t, m, points)
		}
		assert.Equal(t, []team{platform, platform, platform}, clientmanagertest.Calls[team](board, "get-sprint"))
		assert.Empty(t, clientmanagertest.Calls[any](board, "other"))

		tools, err := m.ListTools(t.Context(), "board")
		require.NoError(t, err)
		require.Len(t, tools, 2)
		assert.ElementsMatch(t, []string{"get-sprint", "other"}, []string{tools[0].Name, tools[1].Name})
	})
}

// roundTrip checks that in reaches a fake, that out comes back, and that Verify agrees.
func roundTrip[In, Out any](t *testing.T, m *clientmanager.Manager, s *clientmanagertest.Server, tool string, in In, out Out) {
	t.Helper()
	clientmanagertest.Fake(s, tool, func(_ context.Context, got In) (Out, error) {
		assert.Equal(t, in, got, tool)
		return out, nil
	})
	got, err := clientmanager.Bind[In, Out](m, "board", tool)(t.Context(), in)
	require.NoError(t, err, tool)
	assert.Equal(t, out, got, tool)
	assert.Equal(t, []In{in}, clientmanagertest.Calls[In](s, tool), tool)
	require.NoError(t, m.Verify(t.Context()), tool)
}

func TestAFakeTakesAndReturnsAnyJSON(t *testing.T) {
	type tree struct {
		Children []tree `json:"children"`
	}
	type odd struct {
		When time.Time
		Host *netip.Addr
		Data []byte
		Raw  json.RawMessage
	}
	type quoted struct {
		ID int64 `json:",string"`
	}
	host := netip.IPv6Loopback()
	odds := odd{time.Unix(1, 0).UTC(), &host, []byte("abc"), json.RawMessage(`{"a":1}`)}
	onEveryWiring(t, func(t *testing.T, m *clientmanager.Manager) {
		s := clientmanagertest.Serve(t, m, "board", nil)
		roundTrip(t, m, s, "nothing", struct{}{}, struct{}{})
		roundTrip(t, m, s, "pointers", &platform, &sprint{3})
		roundTrip(t, m, s, "nil", platform, (*sprint)(nil))
		roundTrip(t, m, s, "maps", map[string]int{"a": 1}, map[string]bool{"b": true})
		roundTrip[any, any](t, m, s, "any", map[string]any{"a": "b"}, []any{"c"})
		roundTrip(t, m, s, "raw", json.RawMessage(`{"a":1}`), json.RawMessage(`{"b":2}`))
		roundTrip(t, m, s, "text", platform, "plain words")
		roundTrip(t, m, s, "quoted-text", platform, `"words"`)
		roundTrip(t, m, s, "empty-text", platform, "")
		roundTrip(t, m, s, "number", platform, int64(1<<62+1))
		roundTrip(t, m, s, "list", platform, []sprint{{1}, {2}})
		roundTrip(t, m, s, "nil-list", platform, []sprint(nil))
		roundTrip(t, m, s, "tree", tree{[]tree{{}}}, tree{[]tree{{}}})
		roundTrip(t, m, s, "odd", odds, odds)
		roundTrip(t, m, s, "quoted", quoted{7}, []quoted{{8}})
	})
}

func TestAFakeCanFailOrWriteItsOwnResult(t *testing.T) {
	onEveryWiring(t, func(t *testing.T, m *clientmanager.Manager) {
		board := clientmanagertest.Serve(t, m, "board", nil)
		failWith := func(failure error) error {
			clientmanagertest.Fake(board, "get-sprint", func(context.Context, any) (sprint, error) { return sprint{}, failure })
			_, err := getSprint(t.Context(), m)
			return err
		}
		var toolErr *clientmanager.ToolError
		require.ErrorAs(t, failWith(errors.New("no such team")), &toolErr)
		assert.EqualError(t, toolErr, "no such team")
		var rpcErr *jsonrpc.Error
		require.ErrorAs(t, failWith(&jsonrpc.Error{Code: 42, Message: "no"}), &rpcErr)
		assert.EqualValues(t, 42, rpcErr.Code)

		clientmanagertest.Fake(board, "get-sprint", answer(&mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: `{"points":5}`}}}))
		requirePoints(t, m, 5)
	})
}

func TestVerifyComparesBindingsWithAFake(t *testing.T) {
	t.Parallel()
	m := newManager(t)
	clientmanagertest.Fake(clientmanagertest.Serve(t, m, "board", nil), "get-sprint", answer(struct{ Size int }{}))
	clientmanager.Bind[team, sprint](m, "board", "get-sprint")
	assert.ErrorContains(t, m.Verify(t.Context()), "output points: the tool has no such field (it has Size)")
}

func TestARefusedCallIsNoRun(t *testing.T) {
	onEveryWiring(t, func(t *testing.T, m *clientmanager.Manager) {
		board := clientmanagertest.Serve(t, m, "board", newBoard(nil))
		_, err := m.CallTool(t.Context(), "board", "fake", platform)
		require.ErrorContains(t, err, "unknown tool")
		clientmanagertest.Fake(board, "fake", answer(1))
		for _, tool := range []string{"get-sprint", "fake"} {
			res, err := m.CallTool(t.Context(), "board", tool, map[string]int{"name": 1})
			require.NoError(t, err)
			assert.True(t, res.IsError, tool)
			assert.Empty(t, clientmanagertest.Calls[any](board, tool), tool)
		}
	})
}

func TestAFakeKeepsWhatTheRealToolSaysOfItself(t *testing.T) {
	server := newBoard(&mcp.ServerOptions{PageSize: 1})
	described := mcp.Tool{Name: "a-drop", Title: "Drop", Description: "Drops a table.", Annotations: &mcp.ToolAnnotations{IdempotentHint: true}}
	mcp.AddTool(server, &described, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return nil, nil, errors.New("the real tool ran")
	})
	m := clientmanager.New(nil)
	defer m.Close()
	clientmanagertest.Fake(clientmanagertest.Serve(t, m, "board", server), "a-drop",
		func(context.Context, struct{ Table string }) (string, error) { return "", nil })

	tools, err := m.ListTools(t.Context(), "board")
	require.NoError(t, err)
	got := tools[len(tools)-1]
	assert.Contains(t, got.InputSchema.(map[string]any)["properties"], "Table")
	got.InputSchema, described.InputSchema = nil, nil
	assert.Equal(t, &described, got)
}

func TestAFakeSeesItsWholeRequest(t *testing.T) {
	m := clientmanager.New(nil)
	defer m.Close()
	require.NoError(t, m.Register(clientmanager.ServerEntry{Name: "board", URL: "http://board.invalid", Headers: map[string]string{"X-Team": "blue"}}))
	clientmanagertest.Fake(clientmanagertest.Serve(t, m, "board", nil), "look", func(ctx context.Context, _ any) ([]any, error) {
		req := clientmanagertest.Request(ctx)
		return []any{req.Params.Name, req.Params.Meta["trip"], req.Extra.Header.Get("X-Team"), req.Session != nil}, nil
	})

	seen, err := clientmanager.Call[[]any](t.Context(), m, "board", "look", nil, clientmanager.WithMeta(mcp.Meta{"trip": "first"}))
	require.NoError(t, err)
	assert.Equal(t, []any{"look", "first", "blue", true}, seen)
	assert.Nil(t, clientmanagertest.Request(t.Context()))
}
