package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

// countStreams counts the standing streams, which are the GET requests, at site.
func countStreams(site *ts.Site) *gauge {
	streams := new(gauge)
	site.Script(func(v *ts.Visit) {
		if v.Request.Method == http.MethodGet {
			streams.during(v.Pass)
		} else {
			v.Pass()
		}
	})
	return streams
}

// awaitToolChange changes server's tools until an entry from listening hears of it.
func awaitToolChange(t *testing.T, server *mcp.Server, j ts.Journal) {
	t.Helper()
	before := j.Count("changed")
	ts.Eventually(t, "a notification", func() bool {
		ts.Add(server, "new", nil)
		time.Sleep(30 * time.Millisecond) // the server sends one when changes pause
		return j.Count("changed") > before
	})
}

func TestCallThatSpansAServersKeepAlivePingSucceeds(t *testing.T) {
	t.Parallel()
	j := ts.NewJournal(t)
	// A busy machine can be late for a ping, so the server bears with a few. The
	// tool returns once a ping has been answered while it runs.
	server := ts.New(j, &mcp.ServerOptions{KeepAlive: time.Second, KeepAliveFailureThreshold: 10})
	server.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			res, err := next(ctx, method, req)
			if method == "ping" && err == nil && j.Count("blocked") > 0 {
				j.Write("release")
			}
			return res, err
		}
	})
	entry, _ := httpEntry(t, server, "", mcp.StreamableHTTPOptions{})
	require.NoError(t, callErr(t.Context(), serve(t, entry), "block", ts.Args{}))
	assert.Equal(t, 1, j.Count("connect"))
}

func TestProgressOnTheStandingStreamArrives(t *testing.T) {
	t.Parallel()
	const steps = 10
	server, allSeen := ts.New("", nil), make(chan struct{}, 1)
	ts.Add(server, "report", func(ctx context.Context, req *mcp.CallToolRequest, _ ts.Args) (string, error) {
		for step := range steps {
			// Without the request's context, the SDK uses the standing stream, as Python's does.
			params := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: float64(step)}
			if err := req.Session.NotifyProgress(context.Background(), params); err != nil {
				return "", err
			}
		}
		select {
		case <-allSeen:
		case <-ctx.Done():
		}
		return "", nil
	})
	entry, _ := httpEntry(t, server, "", mcp.StreamableHTTPOptions{})
	m := serve(t, entry)
	report := func() {
		require.NoError(t, callErr(t.Context(), m, "report", ts.Args{}, cm.WithProgress(func(p *mcp.ProgressNotificationParams) {
			if p.Progress == steps-1 {
				allSeen <- struct{}{}
			}
		})))
	}
	report()
	report()
}

func TestHTTPTestServerCanBeClosedBeforeTheManager(t *testing.T) {
	t.Parallel()
	backend := ts.New("", nil)
	endSessions(t, backend)
	server := httptest.NewServer(ts.Handler(backend, nil))
	m := serve(t, cm.ServerEntry{Name: "s", URL: server.URL})
	require.NoError(t, callErr(t.Context(), m, "echo", ts.Args{}, cm.WithProgress(func(*mcp.ProgressNotificationParams) {})))
	select {
	case err := <-aside(func() error { server.Close(); return m.Close() }):
		assert.NoError(t, err)
	case <-time.After(5 * time.Second): // when httptest starts to complain
		t.Error("the server is still waiting for a request of the manager's to end")
	}
}

func TestServerWithoutAStandingStreamIsAskedAtMostOnce(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		opts mcp.StreamableHTTPOptions
		want int
	}{"refuses it": {want: 1}, "has no sessions": {opts: mcp.StreamableHTTPOptions{Stateless: true}}} {
		j := ts.NewJournal(t)
		entry, site := httpEntry(t, ts.New(j, nil), "", test.opts)
		site.Script(func(v *ts.Visit) {
			if v.Request.Method == http.MethodGet {
				j.Write("asked")
				v.Reply(405, "text/plain", "")
			} else {
				v.Pass()
			}
		})
		m := serve(t, entry)
		for range 20 {
			require.NoError(t, callErr(t.Context(), m, "echo", ts.Args{}, cm.WithProgress(func(*mcp.ProgressNotificationParams) {})))
		}
		j.Await(t, "asked", test.want)
		assert.Equal(t, [2]int{test.want, 1}, [2]int{j.Count("asked"), j.Count("connect")}, name)
	}
}

func TestCallWithProgressOutwaitsNoStandingStreamThatHangs(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	w.Script(func(v *ts.Visit) {
		if v.Request.Method == http.MethodGet {
			v.Hang()
		} else {
			v.Pass()
		}
	})
	w.entry.Policy.CallTimeout = 10 * time.Second
	require.NoError(t, callErr(t.Context(), serve(t, w.entry), "echo", ts.Args{}, cm.WithProgress(func(*mcp.ProgressNotificationParams) {})))
}

func TestProgressJustAheadOfTheResultArrivesBeforeTheCallReturns(t *testing.T) {
	ways := []way{viaStdio, viaStdio.stateless(), viaHTTP, viaStateless, viaSSE, viaMemory, viaMemory.stateless()}
	eachWay(t, ways, func(t *testing.T, entry cm.ServerEntry, j ts.Journal) {
		j.Write("release") // so the tool returns as soon as it has reported
		m := serve(t, entry)
		concurrently(4, func(int) {
			for range 10 {
				var seen []float64
				assert.NoError(t, callErr(t.Context(), m, "progress", ts.Args{N: 3}, cm.WithProgress(func(p *mcp.ProgressNotificationParams) {
					seen = append(seen, p.Progress)
				})))
				assert.Equal(t, []float64{1, 2, 3}, seen)
			}
		})
	})
}

func TestSlowHandlerForOtherNotificationsDelaysNoProgress(t *testing.T) {
	eachCarrier(t, streamingCarriers, func(t *testing.T, c carrier) {
		entry := c.entry(t, onMethod("tools/call", func(m *ts.Message) {
			m.Send(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`)
			m.Send(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":1}}`, m.Params.Meta.ProgressToken))
			m.Pass()
		}))
		j, returned := ts.NewJournal(t), make(chan struct{})
		defer close(returned)
		entry.ClientOptions = &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {
			j.Write("handling")
			<-returned
		}}
		m := serve(t, entry)
		for range 2 {
			reports := 0
			require.NoError(t, callErr(t.Context(), m, "work", ts.Args{}, cm.WithProgress(func(*mcp.ProgressNotificationParams) { reports++ })))
			assert.Equal(t, 1, reports)
			j.Await(t, "handling", 1)
		}
	})
}

func isNotificationStream(v *ts.Visit) bool {
	return v.Request.Method == http.MethodGet || v.Method == "subscriptions/listen"
}

// endStream ends a stream of notifications in the orderly way of its protocol.
func endStream(v *ts.Visit) {
	if v.Method == "subscriptions/listen" {
		v.Reply(200, streamType, `data: {"jsonrpc":"2.0","id":$ID,"result":{"resultType":"complete"}}`+"\n\n")
	} else {
		v.Reply(200, streamType, ": bye\n\n")
	}
}

func TestNotificationStreamIsReopenedHoweverItEnded(t *testing.T) {
	t.Parallel()
	protocols := map[string]string{initializeVersion: initializeVersion, statelessVersion: statelessVersion}
	eachAtOnce(t, protocols, func(t *testing.T, version string) {
		eachAtOnce(t, map[string]func(*ts.Visit){
			"ended":   endStream,
			"dropped": (*ts.Visit).Drop,
			"408":     replying(408, "text/plain", "idle for too long"),
			"429":     replying(429, "text/plain", "slow down"),
			"503":     replying(503, "text/plain", "restarting"),
			"error":   replying(200, streamType, `data: {"jsonrpc":"2.0","id":$ID,"error":{"code":-32603,"message":"broker lost"}}`+"\n\n"),
		}, func(t *testing.T, failReopening func(*ts.Visit)) {
			j, server := ts.NewJournal(t), ts.New("", nil)
			entry, site := httpEntry(t, server, version, mcp.StreamableHTTPOptions{})
			var opened atomic.Int32
			site.Script(func(v *ts.Visit) {
				if !isNotificationStream(v) {
					v.Pass()
					return
				}
				switch opened.Add(1) {
				case 1:
					endStream(v)
				case 2, 3:
					failReopening(v)
				default:
					v.Pass()
				}
			})
			m := serve(t, listening(entry, j))
			requireWorks(t, m)
			awaitToolChange(t, server, j)
			assert.EqualValues(t, 1, m.Status()[0].Connects)
		})
	})
}

func TestListenThatEndsWithAResultIsReopenedInMemoryToo(t *testing.T) {
	t.Parallel()
	j, server := ts.NewJournal(t), ts.New("", nil)
	var opened atomic.Int32
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if method == "subscriptions/listen" && opened.Add(1) <= 2 {
				return &mcp.SubscriptionsListenResult{}, nil
			}
			return next(ctx, method, req)
		}
	})
	requireWorks(t, serve(t, listening(cm.ServerEntry{Name: "s", Server: server, ProtocolVersion: statelessVersion}, j)))
	awaitToolChange(t, server, j)
}

func TestNotificationStreamThatKeepsEndingIsReopenedWithPauses(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		w.Script(func(v *ts.Visit) {
			if isNotificationStream(v) {
				w.j.Write("opened")
				endStream(v)
			} else {
				v.Pass()
			}
		})
		start := time.Now()
		requireWorks(t, serve(t, listening(w.entry, w.j)))
		w.j.Await(t, "opened", 4)
		assert.Greater(t, time.Since(start), 300*time.Millisecond)
	})
}

func TestHandlersWorkOnASessionlessServerThatSpeaksBothProtocols(t *testing.T) {
	t.Parallel()
	j, server := ts.NewJournal(t), askingServer()
	ts.Add(server, "block", func(ctx context.Context, _ *mcp.CallToolRequest, _ ts.Args) (string, error) {
		j.Write("blocked")
		select {
		case <-ctx.Done():
			j.Write("cancelled")
		case <-t.Context().Done():
		}
		return "", nil
	})
	plain, _ := httpEntry(t, server, "", mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true})
	entry := listening(plain, j)
	entry.ClientOptions.ElicitationHandler = func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Ada"}}, nil
	}
	m := serve(t, entry)
	requireProtocol(t, m, statelessVersion)

	got, err := call(t.Context(), m, "ask", ts.Args{})
	require.NoError(t, err)
	assert.Equal(t, "hello Ada", got)

	awaitToolChange(t, server, j)

	ctx, cancel := context.WithCancel(t.Context())
	running := startBlocked(ctx, t, m, j)
	cancel()
	require.ErrorIs(t, <-running, context.Canceled)
	j.Await(t, "cancelled", 1)

	// An entry without handlers, or one that names its version, keeps the older protocol.
	requireProtocol(t, serve(t, plain), initializeVersion)
	entry.ProtocolVersion = initializeVersion
	requireProtocol(t, serve(t, entry), initializeVersion)
}

func TestHandlersDoNotKeepASessionlessServerOfTheOlderProtocolFromConnecting(t *testing.T) {
	t.Parallel()
	server := ts.New("", &mcp.ServerOptions{SupportedProtocolVersions: []string{initializeVersion}})
	entry, _ := httpEntry(t, server, "", mcp.StreamableHTTPOptions{Stateless: true})
	requireProtocol(t, serve(t, listening(entry, "")), initializeVersion)
}

func TestProgressThatTheResultOvertakesArrivesBeforeTheCallReturns(t *testing.T) {
	t.Parallel()
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		ts.Add(w.server, "report", func(_ context.Context, req *mcp.CallToolRequest, _ ts.Args) (string, error) {
			report := func(step float64) { // on the standing stream, which is slower than the reply
				params := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: step, Total: 2}
				_ = req.Session.NotifyProgress(context.Background(), params)
			}
			report(1)
			time.Sleep(time.Second)
			time.AfterFunc(5*time.Millisecond, func() { report(2) })
			return "", nil
		})
		var seen []float64
		record := cm.WithProgress(func(p *mcp.ProgressNotificationParams) { seen = append(seen, p.Progress) })
		require.NoError(t, callErr(t.Context(), serve(t, w.entry), "report", ts.Args{}, record))
		assert.Equal(t, []float64{1, 2}, seen)
	})
}
