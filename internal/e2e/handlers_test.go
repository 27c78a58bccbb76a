package e2e

import (
	"context"
	"encoding/json"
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

func TestProgress(t *testing.T) {
	ways := []way{viaStdio, viaStdio.stateless(), viaHTTP, viaStateless, viaSSE, viaMemory, viaDial}
	eachWay(t, ways, func(t *testing.T, entry cm.ServerEntry, j ts.Journal) {
		m := serve(t, entry)
		var complete atomic.Int32
		concurrently(3, func(i int) {
			var seen, want []float64
			for step := range 20 + i {
				want = append(want, float64(step+1))
			}
			err := callErr(t.Context(), m, "progress", ts.Args{N: int64(len(want))}, cm.WithProgress(func(p *mcp.ProgressNotificationParams) {
				if seen = append(seen, p.Progress); len(seen) == len(want) && complete.Add(1) == 3 {
					j.Write("release")
				}
			}))
			assert.NoError(t, err)
			assert.Equal(t, want, seen)
		})
	})
}

func TestSlowProgressCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entry := sleeperEntry()
		entry.Policy.CallTimeout = 2 * time.Second
		m := serve(t, entry)
		var running, ran atomic.Int32
		slow := aside(func() error {
			err := sleep(t.Context(), m, 10*time.Second, cm.WithProgress(func(*mcp.ProgressNotificationParams) {
				running.Add(1)
				time.Sleep(time.Minute)
				ran.Add(1)
			}))
			assert.Equal(t, running.Load(), ran.Load(), "the callback is still running")
			return err
		})
		require.NoError(t, sleep(t.Context(), m, 10*time.Second, cm.WithProgress(func(*mcp.ProgressNotificationParams) {})),
			"another call's progress was held up")
		require.NoError(t, <-slow)
		time.Sleep(time.Hour)
		assert.EqualValues(t, 1, running.Load(), "the callback ran after the call had returned")
	})
}

func TestCloseDropsTheProgressBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := serve(t, sleeperEntry())
		ran := 0
		running := aside(func() error {
			return sleep(t.Context(), m, time.Hour, cm.WithProgress(func(*mcp.ProgressNotificationParams) {
				ran++
				time.Sleep(10 * time.Second)
			}))
		})
		time.Sleep(15 * time.Second)
		require.NoError(t, m.Close())
		require.ErrorIs(t, <-running, cm.ErrClosed)
		assert.Equal(t, 2, ran)
	})
}

func TestWithMeta(t *testing.T) {
	eachWay(t, allWays, func(t *testing.T, entry cm.ServerEntry, _ ts.Journal) {
		mine := mcp.Meta{"a": "1", "b": "1"}
		params := cm.Bind[ts.Args, mcp.CallToolParamsRaw](serve(t, entry), "s", "params",
			cm.WithMeta(mine), cm.WithMeta(mcp.Meta{"b": "2"}), cm.WithProgress(func(*mcp.ProgressNotificationParams) {}))
		concurrently(4, func(int) {
			got, err := params(t.Context(), ts.Args{})
			assert.NoError(t, err)
			assert.Subset(t, got.Meta, mcp.Meta{"a": "1", "b": "2"})
			assert.NotEmpty(t, got.GetProgressToken())
		})
		assert.Equal(t, mcp.Meta{"a": "1", "b": "1"}, mine)
	})
}

func askingServer() *mcp.Server {
	server, schema := ts.New("", nil), json.RawMessage(`{"type":"object"}`)
	server.AddTool(&mcp.Tool{Name: "ask", InputSchema: schema}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if answer, ok := req.Params.InputResponses["name"].(*mcp.ElicitResult); ok {
			return ts.Text("hello " + answer.Content["name"].(string)), nil
		}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"name": &mcp.ElicitParams{Message: "who?", RequestedSchema: schema}}}, nil
	})
	return server
}

func TestElicitation(t *testing.T) {
	for _, version := range []string{initializeVersion, statelessVersion} {
		overHTTP, _ := httpEntry(t, askingServer(), version, mcp.StreamableHTTPOptions{})
		for _, entry := range []cm.ServerEntry{overHTTP, {Name: "s", Server: askingServer(), ProtocolVersion: version}} {
			entry.ClientOptions = &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				// A request of the handler's own must not be mistaken for the call.
				res, err := req.Session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: ts.Args{Text: "Ada"}})
				if err != nil {
					return nil, err
				}
				return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": res.Content[0].(*mcp.TextContent).Text}}, nil
			}}
			got, err := call(t.Context(), serve(t, entry), "ask", ts.Args{})
			require.NoError(t, err)
			assert.Equal(t, "hello Ada", got)
		}
	}
}

func TestElicitationHandlerCannotHoldACall(t *testing.T) {
	for _, version := range []string{initializeVersion, statelessVersion} {
		synctest.Test(t, func(t *testing.T) {
			m := serve(t, cm.ServerEntry{
				Name: "s", Server: askingServer(), ProtocolVersion: version,
				ClientOptions: &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
					time.Sleep(time.Hour)
					return &mcp.ElicitResult{Action: "cancel"}, nil
				}},
			})
			start := time.Now()
			requireClass(t, callErr(t.Context(), m, "ask", ts.Args{}), cm.ErrOutcomeUnknown, "CallTimeout")
			assert.Equal(t, 11*time.Minute, time.Since(start))
			time.Sleep(time.Hour)
		})
	}
}

func TestTypedCallThatIsAskedForInput(t *testing.T) {
	m := serve(t, cm.ServerEntry{
		Name: "s", Server: askingServer(), ProtocolVersion: statelessVersion,
		ClientOptions: &mcp.ClientOptions{MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true}},
	})
	_, err := cm.Call[struct{}](t.Context(), m, "s", "ask", nil)
	requireClass(t, err, nil, "asks for input")
}

// listening makes entry write "changed" to j for each change of the tool list.
func listening(entry cm.ServerEntry, j ts.Journal) cm.ServerEntry {
	entry.ClientOptions = &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { j.Write("changed") }}
	return entry
}

func TestNotificationsOutliveACutConnection(t *testing.T) {
	for _, version := range []string{initializeVersion, statelessVersion} {
		j, server := ts.NewJournal(t), ts.New("", nil)
		entry, site := httpEntry(t, server, version, mcp.StreamableHTTPOptions{})
		requireWorks(t, serve(t, listening(entry, j)))
		for range 2 {
			before := j.Count("changed")
			ts.Eventually(t, "a notification", func() bool {
				ts.Add(server, "new", nil)
				time.Sleep(30 * time.Millisecond) // the server sends one when changes pause
				return j.Count("changed") > before
			})
			site.Stop()
			site.Start()
		}
	}
}

func TestStandingStreamOutlivesAnyNumberOfDrops(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	const changed = `data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}` + "\n\n"
	w.Script(func(v *ts.Visit) {
		if v.Request.Method != http.MethodGet {
			v.Pass()
			return
		}
		w.j.Write("stream")
		switch n := w.j.Count("stream"); {
		case n <= 8:
			v.Reply(200, streamType, "retry: 1\n\n"+changed)
			v.Drop()
		case n == 9:
			v.Reply(200, streamType, "id: 7\nretry: 1\n\n")
		case n == 10:
			v.Reply(502, "text/html", "")
		case n == 11:
			assert.Equal(t, "7", v.Request.Header.Get("Last-Event-Id"))
			v.Reply(200, streamType, changed)
		default:
			w.j.Await(t, "release", 1)
			v.Reply(404, "text/plain", "session not found")
		}
	})
	m := serve(t, listening(w.entry, w.j))
	requireWorks(t, m)
	w.j.Await(t, "changed", 9)
	requireWorks(t, m)
	assert.Equal(t, 1, w.j.Count("connect"))

	w.j.Write("release")
	ts.Eventually(t, "the end of the session", func() bool { return !m.IsConnected("s") })

	requireWorks(t, m) // to a new session, a 404 means that the server has no such stream
	requireWorks(t, m)
	assert.Equal(t, 2, w.j.Count("connect"))
}
