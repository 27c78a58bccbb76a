package e2e

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

// These tests are about two things that meet: two servers in one context, a watch
// and a call in one handshake, or a user's token and a request of the library's own.

func asAlice(context.Context) (cm.Identity, error) {
	return cm.Identity{Key: "alice", Headers: map[string]string{"Authorization": "Bearer alice/s3cret", "Host": "localhost"}}, nil
}

func TestAHandlersContextCarriesNoCredentialsToAnotherServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := serve(t, cm.ServerEntry{Name: "other", Server: newNotebookServer("").Server, Headers: map[string]string{"Authorization": "own"}})
		require.NoError(t, m.Register(cm.ServerEntry{
			Name: "s", Server: askingServer(), ProtocolVersion: statelessVersion, Identity: asAlice,
			ClientOptions: &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				other, err := m.Client(ctx, "other")
				require.NoError(t, err)
				res, err := other.CallTool(ctx, &mcp.CallToolParams{Name: "whoami"})
				require.NoError(t, err)
				return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": res.Content[0].(*mcp.TextContent).Text}}, nil
			}},
		}))
		got, err := call(t.Context(), m, "ask", ts.Args{})
		require.NoError(t, err)
		assert.Equal(t, "hello own", got)
	})
}

func TestAnErrorThatEchoesAnIdentitysTokenDoesNotShowIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		w.entry.Identity = asAlice
		echo := replying(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"error":{"code":1,"message":"bad token alice/s3cret"}}`)
		for _, script := range []func(){func() { w.Script(echo) }, func() { w.OnTool("echo", echo) }} {
			script()
			m := serve(t, w.entry)
			assert.ErrorContains(t, callErr(t.Context(), m, "echo", ts.Args{}), "bad token [redacted Authorization]")
			assert.NotContains(t, m.Status()[0].LastError.Error(), "s3cret")
		}
	})
}

func TestAnIdentityMayChooseTheHost(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	w.entry.Identity = asAlice
	w.Script(func(v *ts.Visit) {
		assert.Equal(t, "localhost", v.Request.Host)
		v.Pass()
	})
	requireWorks(t, serve(t, w.entry))
}

func TestAKeepAlivePingWithAnExpiredTokenCostsNoSession(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	w.entry.Identity, w.entry.ClientOptions = asAlice, &mcp.ClientOptions{KeepAlive: 200 * time.Millisecond, KeepAliveFailureThreshold: 3}
	w.Script(func(v *ts.Visit) {
		if v.Method != "ping" {
			v.Pass()
			return
		}
		v.Reply(http.StatusUnauthorized, "text/plain", "expired")
		w.j.Write("refused")
	})
	m := serve(t, w.entry)
	requireWorks(t, m)
	w.j.Await(t, "refused", 4)
	assert.True(t, m.IsConnected("s"))
}

func TestAWatchThatJoinsACallsHandshakeStillHearsOfChanges(t *testing.T) {
	t.Parallel()
	n := openNotebook(t, notebookWay{"sessionless-http", ""}, ts.NewJournal(t))
	n.entry.Identity = func(context.Context) (cm.Identity, error) {
		n.journal.Write("applied")
		return cm.Identity{Key: "anyone"}, nil
	}
	n.site.Script(func(v *ts.Visit) {
		n.journal.Write("asked")
		n.journal.Await(t, "applied", 2)
		v.Pass()
	})
	m := serve(t, n.entry)
	called := aside(func() error { return callErr(t.Context(), m, "echo", ts.Args{}) })
	n.journal.Await(t, "asked", 1)
	watch := watchResourceText(t.Context(), t, m, notebookPage)
	watch.awaitValue("0")
	n.edit()
	watch.awaitValue("1")
	assert.NoError(t, <-called)
}

func TestPassingTroubleDoesNotLeaveAWatchOnTheOlderProtocol(t *testing.T) {
	t.Parallel()
	n := openNotebook(t, notebookWay{"sessionless-http", ""}, ts.NewJournal(t))
	var discovers atomic.Int32
	n.site.Script(func(v *ts.Visit) {
		if v.Method == "server/discover" && discovers.Add(1) == 1 {
			v.Reply(http.StatusServiceUnavailable, "text/plain", "")
		} else {
			v.Pass()
		}
	})
	watch := watchResourceText(t.Context(), t, serve(t, n.entry), notebookPage)
	watch.awaitValue("0")
	n.edit()
	watch.awaitValue("1")
}
