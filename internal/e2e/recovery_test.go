package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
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

// withOneSession puts next behind the rules of a TypeScript SDK server that has one
// transport for its whole process, and so grants one session in its life.
func withOneSession(next func(*ts.Visit)) func(*ts.Visit) {
	const refusal = `{"jsonrpc":"2.0","error":{"code":%d,"message":%q},"id":null}`
	var granted atomic.Bool
	return func(v *ts.Visit) {
		switch {
		case v.Method == "initialize" && granted.Swap(true):
			v.Reply(400, jsonType, fmt.Sprintf(refusal, -32600, "Invalid Request: Server already initialized"))
		case !granted.Load():
			v.Reply(400, jsonType, fmt.Sprintf(refusal, -32000, "Bad Request: Server not initialized"))
		default:
			next(v)
		}
	}
}

// oddRefusals are ways to refuse an old session that no list of phrases foresees.
var oddRefusals = map[string]func(*ts.Visit){
	"400 in German":      replying(400, "text/plain", "Sitzung unbekannt"),
	"401":                replying(401, "text/plain", "who are you?"),
	"403":                replying(403, "text/html", "<h1>Forbidden</h1>"),
	"409":                replying(409, jsonType, `{"detail":"wrong shard"}`),
	"422 without a body": replying(422, "text/plain", ""),
	"500":                replying(500, "text/plain", "TypeError: Cannot read properties of undefined"),
	"503":                replying(503, "text/plain", "no such upstream"),
	"202 and no answer":  replying(202, "text/plain", ""),
	"a login page":       replying(200, "text/html", "<html>Sign in</html>"),
	"an empty stream":    replying(200, streamType, ": bye\n\n"),
	"a dropped socket":   (*ts.Visit).Drop,
	"a JSON-RPC error":   replying(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32099,"message":"start over"}}`),
	"invalid params":     replying(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"Invalid request parameters"}}`),
}

// outages are what a balancer does while nothing is behind it.
var outages = map[string]func(*ts.Visit){
	"503":   replying(503, "text/html", "no healthy upstream"),
	"429":   replying(429, "text/plain", "slow down"),
	"reset": (*ts.Visit).Drop,
	"hang":  (*ts.Visit).Hang,
}

func callUntilDown(t *testing.T, m *cm.Manager, call func() error) {
	t.Helper()
	ts.Eventually(t, "the server to be down", func() bool {
		require.Error(t, call())
		return m.Status()[0].State == cm.StateDown
	})
}

func requireHealthy(t *testing.T, m *cm.Manager) {
	t.Helper()
	status := m.Status()[0]
	require.Equal(t, cm.StateConnected, status.State)
	require.NoError(t, status.LastError)
}

func TestFirstCallsWorkAfterAOneSessionServerRestarts(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	m := serve(t, w.entry)
	record := numberedCalls(t, m, w.j, time.Minute)
	for life := range 3 {
		w.Stop()
		w.Forget()
		w.Script(withOneSession((*ts.Visit).Pass))
		w.Start()
		concurrently(10, func(int) { assert.NoError(t, record()) })
		assert.Equal(t, life+1, w.j.Count("connect"))
	}
	assert.Zero(t, m.Status()[0].Failures)
}

func TestHealsHoweverAnOldSessionIsRefused(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, oddRefusals, func(t *testing.T, refuse func(*ts.Visit)) {
		w, log := newWeb(t, ""), new(logBook)
		m := newManager(t, cm.Options{Logger: log.logger()}, w.entry)
		record := numberedCalls(t, m, w.j, time.Minute)
		require.NoError(t, record())
		w.refuseSession(t, m, refuse)

		requireHeals(t, record)
		requireHealthy(t, m)
		assert.EqualValues(t, 2, m.Status()[0].Connects)
		assert.Equal(t, 2, w.j.Count("connect"))
		assert.Contains(t, log.String(), "level=WARN")
	})
}

func TestFewCallsFailOnAnOldSessionHoweverFastTheyCome(t *testing.T) {
	t.Parallel()
	expired := replying(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"Invalid or expired session"}}`)
	refusals := maps.Clone(oddRefusals)
	refusals["expired"] = expired
	refusals["expired, but for pings"] = func(v *ts.Visit) {
		if v.Method == "ping" {
			v.Pass()
		} else {
			expired(v)
		}
	}
	for name, refuse := range refusals {
		inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
			m := serve(t, w.entry)
			requireWorks(t, m)
			w.refuseSession(t, m, func(v *ts.Visit) {
				if v.Method != "tools/call" {
					time.Sleep(50 * time.Millisecond) // so that the check is slower than the calls
				}
				refuse(v)
			})
			for range 50 {
				_ = callErr(t.Context(), m, "echo", ts.Args{})
			}
			assert.EqualValues(t, 3, m.Status()[0].Failures, name)
		})
	}
}

func TestStatusTellsOfAServerThatDiedUnderTheLastCall(t *testing.T) {
	for name, die := range map[string]func(fakeWeb, *ts.Visit){
		"directly":          func(w fakeWeb, v *ts.Visit) { go w.Stop(); v.Hang() },
		"behind a balancer": func(w fakeWeb, v *ts.Visit) { w.Script(outages["503"]); v.WriteHeader(http.StatusBadGateway) },
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
				w.OnTool("record", func(v *ts.Visit) { die(w, v) })
				m := serve(t, w.entry)
				requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrOutcomeUnknown)
				time.Sleep(2 * time.Second)
				assert.Equal(t, cm.StateDown, m.Status()[0].State)

				w.Stop()
				synctest.Wait() // a pipe cannot be looked at to see that it has closed
				w.Script((*ts.Visit).Pass)
				w.Start()
				requireWorks(t, m)
				requireHealthy(t, m)
			})
		})
	}
}

func TestHealsWhenAnOldSessionIsIgnored(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	w.entry.Policy = cm.Policy{ConnectTimeout: time.Second, StopTimeout: 100 * time.Millisecond}
	m := serve(t, w.entry)
	eventuallyWorks(t, m)
	w.refuseSession(t, m, (*ts.Visit).Hang)
	requireHeals(t, numberedCalls(t, m, w.j, 300*time.Millisecond))
}

func TestHealsWhenAnSSEServerRefusesTheSessionOfAnOpenStream(t *testing.T) {
	t.Parallel()
	j := ts.NewJournal(t)
	entry, site := sseEntry(t, ts.New(j, nil))
	m := serve(t, entry)
	var endpoint atomic.Value
	site.OnTool("echo", func(v *ts.Visit) {
		endpoint.Store(v.Request.URL.String())
		v.Pass()
	})
	requireWorks(t, m)
	site.Script(func(v *ts.Visit) {
		if v.Request.URL.String() == endpoint.Load() {
			v.Reply(500, "text/plain", "stream is not readable")
		} else {
			v.Pass()
		}
	})
	requireHeals(t, numberedCalls(t, m, j, time.Minute))
}

func TestHealingSparesACallOnTheOldSession(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	m := serve(t, w.entry)
	running := startBlocked(t.Context(), t, m, w.j)
	defer w.j.Write("release") // or a failure would leave the server waiting
	w.refuseSession(t, m, oddRefusals["409"])
	requireHeals(t, numberedCalls(t, m, w.j, time.Minute))
	w.j.Write("release")
	assert.NoError(t, <-running)
}

func TestHealsAfterARedeployAsAnotherKindOfServer(t *testing.T) {
	t.Parallel()
	redeploys := map[string][2]build{}
	for _, from := range builds {
		for _, to := range builds {
			redeploys[from.name+" to "+to.name] = [2]build{from, to}
		}
	}
	eachAtOnce(t, redeploys, func(t *testing.T, redeploy [2]build) {
		h := newHost(t, ts.NewJournal(t), redeploy[0])
		m := serve(t, h.entry)
		record := numberedCalls(t, m, h.j, time.Minute)
		require.NoError(t, record())
		h.deploy(redeploy[1])
		requireHeals(t, record)
		require.NoError(t, record())
		requireHealthy(t, m)
	})
}

func TestServerBehindAFailingBalancerIsDownAndLeftInPeace(t *testing.T) {
	t.Parallel()
	protocols := map[string]string{initializeVersion: initializeVersion, statelessVersion: statelessVersion}
	eachAtOnce(t, protocols, func(t *testing.T, version string) {
		eachAtOnce(t, outages, func(t *testing.T, outage func(*ts.Visit)) {
			inFakeTime(t, version, nil, func(t *testing.T, w fakeWeb) {
				log := new(logBook)
				w.entry.Policy = cm.Policy{ConnectTimeout: time.Second, MaxBackoff: time.Second}
				m := newManager(t, cm.Options{Logger: log.logger()}, w.entry)
				eventuallyWorks(t, m)
				var requests atomic.Int32
				w.Script(func(v *ts.Visit) {
					requests.Add(1)
					outage(v)
				})
				record := numberedCalls(t, m, w.j, 300*time.Millisecond)
				callUntilDown(t, m, record)
				require.Error(t, m.Status()[0].LastError)

				const calls = 200
				requests.Store(0)
				refusedAtOnce := 0
				for range calls {
					var failure *cm.Error
					require.ErrorAs(t, record(), &failure)
					if errors.Is(failure, cm.ErrUnavailable) && assert.ErrorContains(t, failure, "s: tools/call record") {
						refusedAtOnce++
					}
					time.Sleep(time.Millisecond) // lets some pauses run out
				}
				assert.Greater(t, refusedAtOnce, calls*9/10)
				assert.Less(t, int(requests.Load()), calls/4)
				assert.NotEqual(t, cm.StateConnected, m.Status()[0].State)
				assert.Contains(t, log.String(), "level=WARN")

				w.Script((*ts.Visit).Pass)
				requireHeals(t, record)
				requireHealthy(t, m)
			})
		})
	})
}

func TestOnlySessionOfAServerOutlivesAnOutage(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, outages, func(t *testing.T, outage func(*ts.Visit)) {
		w, server := newWeb(t, ""), withOneSession((*ts.Visit).Pass)
		w.Script(server)
		w.entry.Policy.ConnectTimeout = 2 * time.Second
		m := serve(t, w.entry)
		requireWorks(t, m)

		w.Script(func(v *ts.Visit) {
			assert.NotEqual(t, http.MethodDelete, v.Request.Method, "the session was given up")
			outage(v)
		})
		record := numberedCalls(t, m, w.j, 300*time.Millisecond)
		callUntilDown(t, m, record)
		w.Script(server)
		requireHeals(t, record)
		assert.EqualValues(t, 1, m.Status()[0].Connects)
	})
}

// A handlerTransport serves requests without a socket, so that a test can run in
// synctest's fake time. It cannot stream.
func handlerTransport(handler http.HandlerFunc) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		reply := httptest.NewRecorder()
		handler(reply, req)
		res := reply.Result()
		res.Request = req
		return res, nil
	})
}

func TestRetryAfterSetsThePauseOfAServerThatIsDown(t *testing.T) {
	for name, test := range map[string]struct {
		connected        bool // so that the header comes on the health check, and not on the handshake
		status           int
		retryAfter       string
		maxBackoff, want time.Duration
	}{
		"on the handshake":      {false, 429, "30", 0, 30 * time.Second},
		"on the check":          {true, 503, "30", 0, 30 * time.Second},
		"at most a minute":      {true, 429, "86400", 0, time.Minute},
		"or at most MaxBackoff": {false, 503, "86400", 5 * time.Minute, 5 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var overloaded atomic.Bool
				server := ts.Responder((*ts.Message).Pass).JSONHandler()
				client := &http.Client{Transport: handlerTransport(func(w http.ResponseWriter, req *http.Request) {
					if overloaded.Load() {
						w.Header().Set("Retry-After", test.retryAfter)
						w.WriteHeader(test.status)
					} else {
						server.ServeHTTP(w, req)
					}
				})}
				m := serve(t, cm.ServerEntry{Name: "s", URL: "http://127.0.0.1/mcp", HTTPClient: client, Policy: cm.Policy{MaxBackoff: test.maxBackoff}})
				if test.connected {
					requireWorks(t, m)
				}
				overloaded.Store(true)
				echo := func() error { return callErr(t.Context(), m, "echo", ts.Args{}) }
				for range 5 {
					require.Error(t, echo())
					synctest.Wait()
				}
				overloaded.Store(false)

				time.Sleep(test.want - time.Second)
				assert.Equal(t, cm.StateDown, m.Status()[0].State)
				assert.Positive(t, requireClass(t, echo(), cm.ErrUnavailable).RetryAfter)
				time.Sleep(2 * time.Second)
				requireWorks(t, m)
			})
		})
	}
}

func TestOneFailingToolCostsNeitherTheSessionNorTheServer(t *testing.T) {
	t.Parallel()
	failures := map[string]func(*ts.Visit){
		"500":              replying(500, "text/plain", "bug"),
		"429":              func(v *ts.Visit) { v.Header().Set("Retry-After", "60"); v.Reply(429, "text/plain", "quota") },
		"a JSON-RPC error": oddRefusals["a JSON-RPC error"],
		"a dropped socket": (*ts.Visit).Drop,
		"no answer":        (*ts.Visit).Hang,
	}
	type server struct {
		version string
		wrap    func(func(*ts.Visit)) func(*ts.Visit)
	}
	plain := func(next func(*ts.Visit)) func(*ts.Visit) { return next }
	withoutPing := func(next func(*ts.Visit)) func(*ts.Visit) {
		return func(v *ts.Visit) {
			if v.Method == "ping" {
				v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32601,"message":"Method not found"}}`)
			} else {
				next(v)
			}
		}
	}
	servers := map[string]server{
		"stateful": {"", plain}, "stateless": {statelessVersion, plain}, "one session": {"", withOneSession}, "no ping": {"", withoutPing},
	}
	eachAtOnce(t, servers, func(t *testing.T, server server) {
		eachAtOnce(t, failures, func(t *testing.T, fail func(*ts.Visit)) {
			w := newWeb(t, server.version)
			w.Script(server.wrap(func(v *ts.Visit) {
				if v.Params.Name == "record" {
					fail(v)
				} else {
					v.Pass()
				}
			}))
			m := newManager(t, cm.Options{OnStateChange: func(status cm.Status) {
				assert.NotEqual(t, cm.StateDown, status.State, "because of: %v", status.LastError)
			}}, w.entry)
			requireWorks(t, m)
			record := numberedCalls(t, m, w.j, 50*time.Millisecond)
			for range 3 {
				for range 5 {
					require.Error(t, record())
				}
				requireWorks(t, m)
			}
			assert.EqualValues(t, 1, m.Status()[0].Connects)
		})
	})
}

func TestHealthChecksAreSpacedOut(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		m := serve(t, w.entry)
		requireWorks(t, m)
		var checks atomic.Int32
		w.Script(func(v *ts.Visit) {
			if v.Method == "tools/call" {
				v.Reply(int(v.Params.Arguments.N), "text/plain", "bug")
				return
			}
			if v.ID != nil {
				checks.Add(1)
			}
			v.Pass()
		})
		start := time.Now()
		for n := range int64(200) {
			status := 500 + n%2*2 // as when callers share a server with two broken tools
			requireClass(t, callErr(t.Context(), m, "record", ts.Args{N: status}), cm.ErrOutcomeUnknown, "bug")
			time.Sleep(20 * time.Millisecond)
		}
		ts.Eventually(t, "a check", func() bool { return checks.Load() > 0 })
		assert.LessOrEqual(t, float64(checks.Load()), 5+10*time.Since(start).Seconds())
	})
}

func TestFailuresThatPromptNoHealthCheck(t *testing.T) {
	eachCarrier(t, allCarriers, func(t *testing.T, c carrier) {
		var requests atomic.Int32
		m := serve(t, c.entry(t, func(m *ts.Message) {
			if m.ID != nil {
				requests.Add(1)
			}
			switch m.Params.Name {
			case "is-error":
				m.Result(`{"isError":true,"content":[{"type":"text","text":"no"}]}`)
			case "rpc-error":
				m.Fail(`{"code":-32603,"message":"no"}`)
			default:
				m.Pass()
			}
		}))
		tools := []string{"is-error"}
		if c.name == onStdio.name {
			tools = append(tools, "rpc-error") // from a child, only silence counts
		}
		for _, tool := range tools {
			requireWorks(t, m)
			before := requests.Load()
			for range 20 {
				require.ErrorContains(t, callErr(t.Context(), m, tool, ts.Args{}), "no")
			}
			assert.EqualValues(t, 20, requests.Load()-before, tool)
		}
	})
}

func TestFrozenChildIsReplacedThoughItsCallersOnlyCancel(t *testing.T) {
	eachWay(t, []way{viaStdio, viaStdio.stateless()}, func(t *testing.T, entry cm.ServerEntry, j ts.Journal) {
		entry.Policy = cm.Policy{ConnectTimeout: 3 * time.Second, StopTimeout: 100 * time.Millisecond}
		m := serve(t, entry)
		eventuallyWorks(t, m)
		frozen := pidOf(t, m)
		require.NoError(t, callErr(t.Context(), m, "go-deaf", ts.Args{}))

		ctx, cancel := context.WithCancel(t.Context())
		running := aside(func() error { return callErr(ctx, m, "record", ts.Args{}) })
		j.Await(t, "ignoring input", 1)
		cancel()
		requireClass(t, <-running, cm.ErrOutcomeUnknown)

		ts.Eventually(t, "the child to be given up", func() bool { return !m.IsConnected("s") || m.Status()[0].Connects > 1 })
		eventuallyWorks(t, m)
		assert.NotEqual(t, frozen, pidOf(t, m))
	})
}

func TestSilentConnectionsAreDropped(t *testing.T) {
	t.Parallel()
	type client struct{ http2, supplied bool }
	eachAtOnce(t, map[string]client{
		"HTTP 1.1": {}, "HTTP 2": {http2: true}, "supplied HTTP 1.1": {supplied: true}, "supplied HTTP 2": {true, true},
	}, func(t *testing.T, c client) {
		w := newTLSWeb(t, ts.TLS{HTTP2: c.http2})
		if c.supplied {
			w.entry.HTTPClient = &http.Client{Transport: new(http.Transport)}
			t.Cleanup(w.entry.HTTPClient.CloseIdleConnections)
		}
		w.entry.Policy.StopTimeout = 100 * time.Millisecond
		m := serve(t, w.entry)
		requireWorks(t, m)

		// Over HTTP/1.1, calls that overlap leave a connection each in the pool.
		const callers = 16
		running := aside(func() error {
			concurrently(callers, func(int) { assert.NoError(t, callErr(t.Context(), m, "block", ts.Args{})) })
			return nil
		})
		w.j.Await(t, "blocked", callers)
		w.j.Write("release")
		require.NoError(t, <-running)

		w.Silence()
		record := numberedCalls(t, m, w.j, 300*time.Millisecond)
		requireHeals(t, record)
		requireWorks(t, m)
		assert.EqualValues(t, 1, m.Status()[0].Connects, "the session was still valid")
	})
}

func TestRestartWhileATLSConnectionIsPooled(t *testing.T) {
	t.Parallel()
	w := newTLSWeb(t, ts.TLS{})
	m := serve(t, w.entry)
	record := numberedCalls(t, m, w.j, time.Minute)
	for range 10 {
		require.NoError(t, record())
		w.Stop()
		w.Forget()
		w.Start()
	}
}

func TestKeepAlivePingsDoNotCountAsUse(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	w.Script(func(v *ts.Visit) {
		w.j.Write("got %s", v.Method)
		v.Pass()
	})
	w.entry.ClientOptions = &mcp.ClientOptions{KeepAlive: 100 * time.Millisecond, KeepAliveFailureThreshold: 1000}
	w.entry.Policy.IdleTimeout = time.Second
	m := serve(t, w.entry)
	requireWorks(t, m)
	ts.Eventually(t, "IdleTimeout", func() bool { return m.Status()[0].State == cm.StateIdle })
	assert.Positive(t, w.j.Count("got ping"))
	assert.NoError(t, m.Status()[0].LastError)
}

func TestFailedKeepAlivePingIsALostSession(t *testing.T) {
	eachCarrier(t, allCarriers, func(t *testing.T, c carrier) {
		entry := c.entry(t, onMethod("ping", func(m *ts.Message) { <-m.Gone() }))
		entry.ClientOptions = &mcp.ClientOptions{KeepAlive: 200 * time.Millisecond}
		m := serve(t, entry)
		eventuallyWorks(t, m)
		ts.Eventually(t, "the end of the session", func() bool { return m.Status()[0].State != cm.StateConnected })
		status := m.Status()[0]
		assert.Equal(t, cm.StateDown, status.State)
		assert.ErrorContains(t, status.LastError, "ping")
		eventuallyWorks(t, m)
	})
}

func TestServerThatIgnoresPingsKeepsItsSessionWhenACallTimesOut(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		j := ts.NewJournal(t)
		server := ts.New(j, nil)
		server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				if call, ok := req.(*mcp.CallToolRequest); method == "ping" || ok && call.Params.Name == "hang" {
					<-t.Context().Done()
				}
				return next(ctx, method, req)
			}
		})
		m := serve(t, cm.ServerEntry{Name: "s", Server: server})
		requireWorks(t, m)
		requireClass(t, callErr(t.Context(), m, "hang", ts.Args{}, cm.WithTimeout(time.Second)), cm.ErrOutcomeUnknown)
		time.Sleep(10 * time.Minute)
		requireWorks(t, m)
		assert.Equal(t, 1, j.Count("connect"))
	})
}

func TestOnlySessionOfAServerOutlivesAToolThatCallsItUnknown(t *testing.T) {
	t.Parallel()
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		m := serve(t, w.entry)
		requireWorks(t, m)
		w.Script(func(v *ts.Visit) {
			switch {
			case v.Method == "initialize", v.Method == "server/discover":
				v.Reply(http.StatusBadRequest, "text/plain", "Server already initialized")
			case v.Params.Name == "record":
				v.Reply(http.StatusInternalServerError, "text/plain", "the browser's session has expired")
			default:
				v.Pass()
			}
		})
		requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrOutcomeUnknown)
		requireWorks(t, m)
	})
}
