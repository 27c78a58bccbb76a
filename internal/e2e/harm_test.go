package e2e

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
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

// These tests are about servers that work, and that the manager must leave in peace.

// A fakeWeb is an HTTP server and an entry for it, under synctest.
type fakeWeb struct {
	web
	server *mcp.Server
}

func inFakeTime(t *testing.T, version string, opts *mcp.ServerOptions, test func(*testing.T, fakeWeb)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for the server's timers
		j := ts.NewJournal(t)
		server, stateless := ts.New(j, opts), version == statelessVersion
		endSessions(t, server)
		site := ts.NewMemorySite(t, func() http.Handler {
			return ts.Handler(server, &mcp.StreamableHTTPOptions{Stateless: stateless, PropagateRequestCancellation: stateless})
		})
		entry := cm.ServerEntry{Name: "s", URL: site.URL, HTTPClient: site.Client(), ProtocolVersion: version}
		test(t, fakeWeb{web{site, entry, j}, server})
	})
}

func eachProtocolInFakeTime(t *testing.T, test func(*testing.T, fakeWeb)) {
	t.Parallel()
	for _, version := range []string{initializeVersion, statelessVersion} {
		t.Run(version, func(t *testing.T) { inFakeTime(t, version, nil, test) })
	}
}

func (w fakeWeb) serveUsers(t *testing.T) *cm.Manager {
	w.entry.Identity = notebookIdentity
	return serve(t, w.entry)
}

func echoWithin(ctx context.Context, m *cm.Manager, limit time.Duration) error {
	return callErr(ctx, m, "echo", ts.Args{}, cm.WithTimeout(limit))
}

func asUser(t *testing.T, n int) context.Context {
	return withNotebookToken(t.Context(), fmt.Sprint("user", n, "/1"))
}

func TestSessionOfAServerThatPingsOutlivesIdleness(t *testing.T) {
	t.Parallel()
	inFakeTime(t, "", &mcp.ServerOptions{KeepAlive: 3 * time.Second}, func(t *testing.T, w fakeWeb) {
		const users = 100 // more than the budget for streams
		w.entry.Policy.IdleTimeout = -1
		m := w.serveUsers(t)
		for range 2 {
			for n := range users {
				require.NoError(t, echoWithin(asUser(t, n), m, time.Second))
				time.Sleep(200 * time.Millisecond)
			}
			time.Sleep(time.Minute)
		}
		assert.Equal(t, users, w.j.Count("connect"))
	})
}

func TestCheckOfABusyServerLeavesNoTrace(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		var busyUntil time.Time
		w.Script(func(v *ts.Visit) {
			if isNotificationStream(v) {
				w.j.Write("stream")
				v.Pass()
				return
			}
			time.Sleep(time.Until(busyUntil))
			if v.Method == "notifications/cancelled" || v.Request.Context().Err() != nil {
				w.j.Write("gave up %s", v.Method)
			}
			v.Pass()
		})
		m := serve(t, listening(w.entry, w.j))
		requireWorks(t, m)
		synctest.Wait()

		busyUntil = time.Now().Add(10 * time.Minute)
		patient := aside(func() error { return echoWithin(t.Context(), m, time.Hour) })
		require.ErrorIs(t, echoWithin(t.Context(), m, 200*time.Millisecond), context.DeadlineExceeded)
		time.Sleep(5 * time.Minute)
		require.NoError(t, echoWithin(t.Context(), m, time.Hour))
		require.NoError(t, <-patient)
		time.Sleep(time.Hour)

		assert.Equal(t, w.j.Count("gave up"), w.j.Count("gave up tools/call")+w.j.Count("gave up notifications/cancelled"))
		assert.LessOrEqual(t, w.j.Count("gave up notifications/cancelled"), 1)
		assert.Equal(t, [2]int{1, 1}, [2]int{w.j.Count("connect"), w.j.Count("stream")})
	})
}

func TestCancellationOfACallBehindAnotherWaitsUntilTheServerHasCaughtUp(t *testing.T) {
	for name, tc := range map[string]struct {
		pingTakes, want time.Duration
		isAlone         bool
	}{
		"a server that keeps up": {0, 0, false},
		"a busy one":             {5 * time.Second, 5500 * time.Millisecond, false},
		"one that ignores pings": {time.Hour, 15 * time.Second, false},
		"the only call":          {time.Hour, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cancelled := make(chan time.Time, 2)
				server := ts.Responder(func(m *ts.Message) {
					switch m.Method {
					case "tools/call", "tools/list":
					case "notifications/cancelled":
						cancelled <- time.Now()
					case "ping":
						select {
						case <-time.After(tc.pingTakes):
							m.Pass()
						case <-m.Gone():
						}
					default:
						m.Pass()
					}
				})
				m := serve(t, cm.ServerEntry{Name: "s", Dial: server.Dial})
				if !tc.isAlone {
					aside(func() error { return echoWithin(t.Context(), m, time.Hour) })
					time.Sleep(time.Second)
				}
				require.Error(t, echoWithin(t.Context(), m, time.Second))
				givenUp := time.Now()
				assert.Equal(t, tc.want, (<-cancelled).Sub(givenUp))
			})
		})
	}
}

//nolint:staticcheck // roots are deprecated, and servers still ask for them
func TestServerGetsRootsRightAfterTheHandshake(t *testing.T) {
	t.Parallel()
	var got atomic.Value
	opts := &mcp.ServerOptions{InitializedHandler: func(ctx context.Context, req *mcp.InitializedRequest) {
		res, err := req.Session.ListRoots(context.WithoutCancel(ctx), nil)
		if err != nil {
			got.Store(err.Error())
			return
		}
		got.Store(res.Roots[0].URI)
	}}
	inFakeTime(t, "", opts, func(t *testing.T, w fakeWeb) {
		w.entry.ConfigureClient = addRoots
		requireWorks(t, serve(t, w.entry))
	})
	assert.Equal(t, "file:///project", got.Load())
}

func TestServerWithoutSessionIDsCanSendChangesOnAStream(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2025-06-18", initializeVersion} {
		server, changed := ts.New("", &mcp.ServerOptions{SupportedProtocolVersions: []string{version}}), make(chan struct{})
		entry, site := httpEntry(t, server, "", mcp.StreamableHTTPOptions{Stateless: true})
		site.Script(func(v *ts.Visit) {
			if v.Request.Method != http.MethodGet {
				v.Pass()
				return
			}
			v.Reply(200, streamType, ": open\n\n")
			select {
			case <-changed:
				v.Send(`data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}` + "\n\n")
			case <-v.Request.Context().Done():
			}
			v.Hang()
		})
		l := watchEditTools(t.Context(), t, serve(t, entry))
		l.awaitValue("0")
		ts.Add(server, "edit-1", nil)
		close(changed)
		l.awaitValue("1")
	}
}

// oneAtATime makes a site serve one request at a time, a stream included.
func oneAtATime(serve func(*ts.Visit)) func(*ts.Visit) {
	turn := make(chan struct{}, 1)
	return func(v *ts.Visit) {
		turn <- struct{}{}
		defer func() { <-turn }()
		serve(v)
	}
}

func TestServerThatServesOneRequestAtATimeWorks(t *testing.T) {
	t.Parallel()
	inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
		w.Script(oneAtATime((*ts.Visit).Pass))
		w.entry = listening(w.entry, w.j)
		m := w.serveUsers(t)
		for range 2 {
			concurrently(3, func(n int) { assert.NoError(t, echoWithin(asUser(t, n), m, 10*time.Second)) })
			time.Sleep(time.Minute)
		}
		assert.Equal(t, 3, w.j.Count("connect"))
	})
	inFakeTime(t, "2025-06-18", nil, func(t *testing.T, w fakeWeb) {
		sessionless := ts.Handler(w.server, &mcp.StreamableHTTPOptions{Stateless: true})
		w.Script(oneAtATime(func(v *ts.Visit) {
			if v.Request.Method == http.MethodGet {
				v.Reply(200, streamType, ": open\n\n")
				v.Hang()
			} else {
				sessionless.ServeHTTP(v.ResponseWriter, v.Request)
			}
		}))
		m := serve(t, w.entry)
		requireWorks(t, m)
		watchEditTools(t.Context(), t, m).awaitValue("0")
		requireWorks(t, m)
	})
}

func TestManyUsersOfAServerThatServesOneRequestAtATimeShareOneTest(t *testing.T) {
	t.Parallel()
	for _, apart := range []time.Duration{0, 10 * time.Millisecond, 400 * time.Millisecond} {
		inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
			w.Script(oneAtATime((*ts.Visit).Pass))
			m := w.serveUsers(t)
			concurrently(40, func(n int) {
				time.Sleep(time.Duration(n) * apart)
				assert.NoError(t, echoWithin(asUser(t, n), m, 3*time.Second))
			})
		})
	}
}

func TestServerThatIsBusyDuringTheHandshakeKeepsItsStream(t *testing.T) {
	t.Parallel()
	inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
		w.Script(func(v *ts.Visit) {
			if v.Method == "notifications/initialized" {
				time.Sleep(1010 * time.Millisecond) // it ends just after the stream has been closed
			}
			v.Pass()
		})
		requireWorks(t, serve(t, listening(w.entry, w.j)))
		awaitToolChange(t, w.server, w.j)
	})
}

func TestSlowListDelaysNoCall(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*testing.T, fakeWeb, *cm.Manager, *atomic.Value){
		"a restart": func(t *testing.T, w fakeWeb, m *cm.Manager, _ *atomic.Value) {
			w.Stop()
			w.Forget()
			callUntilDown(t, m, func() error { return echoWithin(t.Context(), m, time.Second) })
			w.Start()
		},
		"a restart behind a balancer": func(t *testing.T, w fakeWeb, m *cm.Manager, script *atomic.Value) {
			script.Store(outages["503"])
			w.Forget()
			callUntilDown(t, m, func() error { return echoWithin(t.Context(), m, time.Second) })
		},
		"a ping that times out": func(t *testing.T, _ fakeWeb, m *cm.Manager, script *atomic.Value) {
			script.Store(outages["hang"])
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.Error(t, m.Ping(ctx, "s"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
				w.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
					return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
						if method == "tools/list" {
							time.Sleep(3 * time.Second)
						}
						return next(ctx, method, req)
					}
				})
				var script atomic.Value
				script.Store((*ts.Visit).Pass)
				w.Script(func(v *ts.Visit) { script.Load().(func(*ts.Visit))(v) })
				m := serve(t, w.entry)
				requireWorks(t, m)
				trouble(t, w, m, &script)
				script.Store((*ts.Visit).Pass)
				for range 30 {
					time.Sleep(300 * time.Millisecond) // longer than the backoff's first pauses
					require.NoError(t, echoWithin(t.Context(), m, 500*time.Millisecond))
				}
			})
		})
	}
}

func TestServerThatStallsGetsAFewChecksInAll(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		const users = 100
		m := w.serveUsers(t)
		concurrently(users, func(n int) { assert.NoError(t, echoWithin(asUser(t, n), m, time.Second)) })
		var requests atomic.Int32
		end := time.Now().Add(7 * time.Second)
		w.Script(func(v *ts.Visit) {
			requests.Add(1)
			time.Sleep(time.Until(end))
			v.Pass()
		})
		concurrently(users, func(n int) { assert.Error(t, echoWithin(asUser(t, n), m, time.Second)) })
		time.Sleep(2 * time.Minute)
		t.Log(requests.Load(), "requests")
		assert.Less(t, requests.Load(), int32(300))
		concurrently(users, func(n int) { assert.NoError(t, echoWithin(asUser(t, n), m, time.Second)) })
		assert.Equal(t, users, w.j.Count("connect"))
	})
}

func TestStreamsLeaveHalfOfMaxConnsPerHostToCalls(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 2, 16} {
		for _, hasHandlers := range []bool{false, true} {
			inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
				ts.Add(w.server, "echo", func(context.Context, *mcp.CallToolRequest, ts.Args) (string, error) {
					time.Sleep(30 * time.Millisecond)
					return "", nil
				})
				streams := countStreams(w.Site)
				w.entry.HTTPClient.Transport.(*http.Transport).MaxConnsPerHost = limit
				if hasHandlers {
					w.entry = listening(w.entry, w.j)
				}
				m := w.serveUsers(t)
				concurrently(24, func(n int) {
					for range 5 {
						assert.NoError(t, echoWithin(asUser(t, n), m, 5*time.Second))
					}
				})
				_, peak := streams.read()
				assert.LessOrEqual(t, peak, limit/2)
			})
		}
	}
}

func TestSessionPastTheBudgetHasAStreamOnlyWhileItNeedsOne(t *testing.T) {
	t.Parallel()
	inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
		ts.Add(w.server, "slow", func(ctx context.Context, req *mcp.CallToolRequest, a ts.Args) (string, error) {
			time.Sleep(time.Second)
			if a.Text == "ping" {
				return "", req.Session.Ping(t.Context(), nil) // without the call's context, on the standing stream
			}
			return "", ctx.Err()
		})
		streams, m := countStreams(w.Site), w.serveUsers(t)
		openAfter := func(d time.Duration) int {
			time.Sleep(d)
			open, _ := streams.read()
			return open
		}
		for n := range 100 {
			require.NoError(t, echoWithin(asUser(t, n), m, time.Second))
		}
		budget := openAfter(time.Second)
		assert.InDelta(t, 36, budget, 12)

		require.NoError(t, callErr(asUser(t, 98), m, "slow", ts.Args{}))
		require.NoError(t, callErr(asUser(t, 99), m, "slow", ts.Args{Text: "ping"}))
		assert.Equal(t, budget+2, openAfter(0))
		assert.Equal(t, budget+1, openAfter(time.Minute), "only the stream that was pinged stays")
	})
}

func TestChildThatOnlyLogsIsReplaced(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, map[string]string{
		"noise": "still alive", "log messages": `{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"alive"}}`,
	}, func(t *testing.T, line string) {
		var stuck atomic.Bool
		entry := onStdio.entry(t, func(m *ts.Message) {
			switch {
			case m.Method == "initialize":
				stuck.Store(false)
			case m.Params.Name == "stick":
				stuck.Store(true)
				for {
					select {
					case <-time.After(10 * time.Millisecond):
						m.Send(line)
					case <-m.Gone():
						return
					}
				}
			}
			if !stuck.Load() {
				m.Pass()
			}
		})
		entry.Policy.ConnectTimeout = 2 * time.Second
		m := serve(t, entry)
		eventuallyWorks(t, m)
		ctx, passDeadline := newDeadline()
		stuckCall := aside(func() error { return callErr(ctx, m, "stick", ts.Args{}) })
		ts.Eventually(t, "the child to be stuck", stuck.Load)
		passDeadline()
		require.Error(t, <-stuckCall)
		ts.Eventually(t, "the child to be given up", func() bool { return !m.IsConnected("s") })
		eventuallyWorks(t, m)
	})
}

func TestEachReplacementOfASessionIsLoggedWithItsCause(t *testing.T) {
	t.Parallel()
	for cause, replace := range map[string]func(*testing.T, fakeWeb, *cm.Manager){
		"404": func(_ *testing.T, w fakeWeb, _ *cm.Manager) { w.Forget() },
		"reopening": func(_ *testing.T, w fakeWeb, _ *cm.Manager) {
			w.Stop()
			w.Forget()
			w.Start()
			time.Sleep(time.Second)
		},
		"wrong shard": func(t *testing.T, w fakeWeb, m *cm.Manager) {
			w.refuseSession(t, m, oddRefusals["409"])
			requireHeals(t, func() error { return echoWithin(t.Context(), m, time.Second) })
		},
		"IdleTimeout":      func(*testing.T, fakeWeb, *cm.Manager) { time.Sleep(time.Hour) },
		"registered again": func(t *testing.T, w fakeWeb, m *cm.Manager) { require.NoError(t, m.Register(listening(w.entry, ""))) },
	} {
		inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
			book := new(logBook)
			m := newManager(t, cm.Options{Logger: book.logger(), Policy: cm.Policy{IdleTimeout: time.Minute}}, w.entry)
			requireWorks(t, m)
			replace(t, w, m)
			requireWorks(t, m)
			synctest.Wait()
			assert.Regexp(t, `level=(INFO|WARN) msg="[^"]*session[^"]*" server=s cause=.*`+cause, book.String())
			assert.NotContains(t, book.String(), "<nil>")
		})
	}
}

func TestLongTroubleWithDiscoverDecidesNothingForGood(t *testing.T) {
	t.Parallel()
	for _, asked := range []string{"", statelessVersion} {
		inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
			end := time.Now().Add(time.Minute)
			w.Script(func(v *ts.Visit) {
				if v.Method == "server/discover" && time.Now().Before(end) {
					v.Reply(http.StatusServiceUnavailable, "text/plain", "")
				} else {
					v.Pass()
				}
			})
			w.entry.ProtocolVersion = asked
			m := serve(t, listening(w.entry, w.j))
			requireProtocol(t, m, initializeVersion)
			time.Sleep(2 * time.Minute)
			awaitToolChange(t, w.server, w.j)
			requireProtocol(t, m, statelessVersion)
		})
	}
}

func TestConnectionToABrokenReplicaIsDropped(t *testing.T) {
	t.Parallel()
	w := newWeb(t, statelessVersion)
	var broken sync.Map
	w.Script(func(v *ts.Visit) {
		broken.Store(v.Request.RemoteAddr, true)
		v.Pass()
	})
	m := serve(t, w.entry)
	requireWorks(t, m)
	w.Script(func(v *ts.Visit) {
		if _, isBroken := broken.Load(v.Request.RemoteAddr); isBroken {
			http.Error(v, "out of order", http.StatusServiceUnavailable)
		} else {
			v.Pass()
		}
	})
	requireHeals(t, numberedCalls(t, m, w.j, time.Minute))
}

func TestIdleStreamKeepsNoServerFromStopping(t *testing.T) {
	t.Parallel()
	type setup struct{ tls, http2, wrapped, shutdown, watch bool }
	eachAtOnce(t, map[string]setup{
		"TLS": {tls: true}, "HTTP 2": {tls: true, http2: true}, "Shutdown": {shutdown: true},
		"a wrapped transport": {tls: true, wrapped: true}, "a wrapped one on HTTP 2": {tls: true, http2: true, wrapped: true}, "a watch": {watch: true},
	}, func(t *testing.T, s setup) {
		backend, complaints := ts.New("", nil), new(logBook)
		endSessions(t, backend)
		handler := ts.Handler(backend, nil)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Contains(t, r.Header.Get("Accept"), streamType, "a request that is not MCP's")
			handler.ServeHTTP(w, r)
		}))
		server.EnableHTTP2, server.Config.ErrorLog = s.http2, log.New(complaints, "", 0)
		if s.tls {
			server.StartTLS()
		} else {
			server.Start()
		}
		defer server.Close()
		entry := cm.ServerEntry{Name: "s", URL: server.URL, HTTPClient: server.Client()}
		if s.wrapped {
			entry.HTTPClient = &http.Client{Transport: roundTripper(server.Client().Transport.RoundTrip)}
		}
		m := serve(t, entry)
		requireWorks(t, m)
		if s.watch {
			watchEditTools(t.Context(), t, m).awaitValue("0")
		}
		time.Sleep(2 * time.Second) // in which the server is dialed
		assert.Empty(t, complaints.String())

		require.NoError(t, <-aside(func() error {
			if s.shutdown {
				ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
				defer cancel()
				return server.Config.Shutdown(ctx)
			}
			server.Close()
			return nil
		}))
	})
}

func TestIdleStreamsAreLetGoSoonAndDialRarely(t *testing.T) {
	t.Parallel()
	for idle, within := range map[time.Duration]time.Duration{0: time.Second, 10 * time.Second: 2 * time.Second, time.Hour: 10 * time.Second} {
		inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
			requireWorks(t, serve(t, w.entry))
			time.Sleep(idle)
			_, dialed := w.Connections()
			assert.Less(t, dialed, 30+int(idle/(10*time.Second)))
			start := time.Now()
			w.Shutdown()
			assert.LessOrEqual(t, time.Since(start), within+time.Second/2) // Shutdown polls
		})
	}
}
