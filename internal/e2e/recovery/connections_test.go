package recovery

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/internal/e2e"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

// These tests are about network connections that die, or only look as if they had.

// A network is a server behind a proxy, and an entry that reaches it by one kind of client.
type network struct {
	e2e.FakeWeb
	*ts.Proxy
	http2 bool
}

// eachNetwork crosses HTTP/1.1 and HTTP/2 with a supplied and a wrapped transport, in fake time.
func eachNetwork(t *testing.T, version string, test func(*testing.T, network)) {
	for _, http2 := range []bool{false, true} {
		for _, wrapped := range []bool{false, true} {
			if testing.Short() && wrapped != (http2 == (version == e2e.StatelessVersion)) {
				continue // each pair of the three choices still meets
			}
			t.Run(fmt.Sprintf("%s, HTTP2 %t, wrapped %t", version, http2, wrapped), func(t *testing.T) {
				t.Parallel()
				e2e.InFakeTime(t, version, nil, func(t *testing.T, w e2e.FakeWeb) {
					n := network{FakeWeb: w, Proxy: w.BehindProxy(), http2: http2}
					if n.Entry.HTTPClient = w.Client(); http2 {
						n.Entry.HTTPClient = w.HTTP2Client()
					}
					if wrapped {
						n.Entry.HTTPClient.Transport = e2e.RoundTripper(n.Entry.HTTPClient.Transport.RoundTrip)
					}
					n.addNap()
					test(t, n)
				})
			})
		}
	}
}

func eachNetworkAndProtocol(t *testing.T, test func(*testing.T, network)) {
	t.Parallel()
	for _, version := range e2e.BothVersions {
		eachNetwork(t, version, test)
	}
}

// addNap adds a tool that takes N milliseconds. The SDK sends no headers until it has answered.
func (n network) addNap() {
	ts.Add(n.Server, "nap", func(_ context.Context, _ *mcp.CallToolRequest, a ts.Args) (string, error) {
		time.Sleep(time.Duration(a.N) * time.Millisecond)
		return "", nil
	})
}

// burst leaves a pooled connection for each call, over HTTP/1.1.
func burst(ctx context.Context, t *testing.T, m *cm.Manager, calls int) {
	e2e.Concurrently(calls, func(int) { assert.NoError(t, e2e.CallErr(ctx, m, "nap", ts.Args{N: 200})) })
	time.Sleep(50 * time.Millisecond)
}

// lastFailure starts a call ten times a second for ten seconds, and returns when the last was
// made that failed or took more than three seconds.
func lastFailure(call func(n int) error) (last time.Duration) {
	var mu sync.Mutex
	e2e.Concurrently(100, func(n int) {
		due := time.Duration(n) * 100 * time.Millisecond
		time.Sleep(due)
		if start := time.Now(); call(n) != nil || time.Since(start) > 3*time.Second {
			mu.Lock()
			defer mu.Unlock()
			last = max(last, due)
		}
	})
	return last
}

var deaths = map[string]func(*ts.Proxy){
	"black hole": (*ts.Proxy).BlackHole, "half open": (*ts.Proxy).HalfOpen, "reset": (*ts.Proxy).Reset,
	"forgotten": func(p *ts.Proxy) {
		p.ForgetIdle(5 * time.Second)
		time.Sleep(time.Minute)
		p.ForgetIdle(0)
	},
}

func TestNewCallsWorkSecondsAfterConnectionsDie(t *testing.T) {
	for death, strike := range deaths {
		for callers, limit := range map[string]time.Duration{"patient": 0, "impatient": 200 * time.Millisecond} {
			for _, users := range []string{"old", "new"} {
				if testing.Short() && (users == "old") == (limit == 0) {
					continue
				}
				t.Run(death+", "+callers+" "+users+" users", func(t *testing.T) {
					eachNetworkAndProtocol(t, func(t *testing.T, n network) {
						m := n.ServeUsers(t)
						burst(e2e.AsUser(t, 0), t, m, 50)
						strike(n.Proxy)
						assert.Less(t, lastFailure(func(i int) error {
							user := 0
							if users == "new" {
								user = 1 + i%3
							}
							return e2e.CallErr(e2e.AsUser(t, user), m, "record", ts.Args{N: int64(i)}, cm.WithTimeout(limit))
						}), 3*time.Second)
						ran := n.Journal.Numbers("ran")
						slices.Sort(ran)
						assert.Len(t, slices.Compact(slices.Clone(ran)), len(ran), "a call ran twice")
						if users == "old" {
							assert.EqualValues(t, 1, m.Status()[0].Connects, "the session was still valid")
						}
					})
				})
			}
		}
	}
}

func TestTheManagersOwnTransportHealsToo(t *testing.T) {
	t.Parallel()
	type setup struct {
		http2  bool
		strike func(*ts.Proxy)
	}
	setups := map[string]setup{}
	for _, http2 := range []bool{false, true} {
		for _, death := range []string{"black hole", "half open"} {
			setups[fmt.Sprint(death, ", HTTP2 ", http2)] = setup{http2, deaths[death]}
		}
	}
	e2e.EachAtOnce(t, setups, func(t *testing.T, s setup) {
		server := ts.New("", nil)
		site := e2e.TLSSite(t, server, ts.TLS{HTTP2: s.http2})
		n := network{FakeWeb: e2e.FakeWeb{Server: server}, Proxy: site.BehindProxy(), http2: s.http2}
		n.addNap()
		m := e2e.Serve(t, cm.ServerEntry{Name: "s", URL: site.URL, Identity: e2e.NotebookIdentity, Policy: cm.Policy{StopTimeout: 100 * time.Millisecond}})
		watch := e2e.WatchEditTools(e2e.AsUser(t, 0), t, m)
		watch.AwaitValue("0")
		burst(e2e.AsUser(t, 0), t, m, 8)
		s.strike(n.Proxy)
		// Only a new user calls, and never gives up.
		require.NoError(t, e2e.CallErr(e2e.AsUser(t, 1), m, "echo", ts.Args{}, cm.WithTimeout(40*time.Second)))
		ts.Add(server, "edit-1", nil)
		watch.AwaitValue("1")
	})
}

func TestOneCallIsLostToAPoolThatIsHalfOpen(t *testing.T) {
	eachNetworkAndProtocol(t, func(t *testing.T, n network) {
		m := e2e.Serve(t, n.Entry)
		burst(t.Context(), t, m, 100)
		n.HalfOpen()
		for range 50 {
			_ = e2e.CallErr(t.Context(), m, "echo", ts.Args{})
		}
		assert.EqualValues(t, 1, m.Status()[0].Failures)
	})
}

func TestHandshakeOnTheOnlyPooledConnectionIsSentAgain(t *testing.T) {
	t.Parallel()
	eachNetwork(t, e2e.StatelessVersion, func(t *testing.T, n network) {
		m := n.ServeUsers(t)
		require.NoError(t, e2e.EchoWithin(e2e.AsUser(t, 0), m, time.Second))
		synctest.Wait() // until its connection is back in the pool, or the call and not the handshake would get it
		n.BlackHole()
		require.NoError(t, e2e.EchoWithin(e2e.AsUser(t, 1), m, 5*time.Second))
	})
}

func TestWatchSeesTheNextChangeAfterItsConnectionDies(t *testing.T) {
	for death, strike := range deaths {
		for _, pooled := range []int{1, 8} { // with one, there is none left over HTTP/1.1 to bring proof
			for callers, limit := range map[string]time.Duration{"patient": 0, "impatient": 200 * time.Millisecond} {
				t.Run(fmt.Sprint(death, ", ", pooled, " pooled, ", callers), func(t *testing.T) {
					eachNetworkAndProtocol(t, func(t *testing.T, n network) {
						if _, isSupplied := n.Entry.HTTPClient.Transport.(*http.Transport); death == "forgotten" && !isSupplied {
							t.Skip("the probes for a stopping server keep a connection in use, so no call finds one dead")
						}
						m := e2e.Serve(t, n.Entry)
						watch := e2e.WatchEditTools(t.Context(), t, m)
						watch.AwaitValue("0")
						burst(t.Context(), t, m, pooled)
						strike(n.Proxy)
						first := e2e.Aside(func() error { return e2e.EchoWithin(t.Context(), m, limit) })
						time.Sleep(4 * time.Second)
						for edit := 1; edit <= 3; edit++ {
							start := time.Now()
							ts.Add(n.Server, fmt.Sprint("edit-", edit), nil)
							watch.AwaitValue(fmt.Sprint(edit))
							assert.Less(t, time.Since(start), 6*time.Second)
						}
						assert.NotErrorIs(t, <-first, cm.ErrUnavailable)
					})
				})
			}
		}
	}
}

func TestHandlersHearAgainOnceThereIsProof(t *testing.T) {
	t.Parallel()
	eachNetwork(t, e2e.StatelessVersion, func(t *testing.T, n network) {
		m := e2e.Serve(t, e2e.Listening(n.Entry, n.Journal))
		burst(t.Context(), t, m, 2)
		n.BlackHole()
		require.Error(t, e2e.EchoWithin(t.Context(), m, 200*time.Millisecond))
		time.Sleep(3 * time.Second)
		ts.Add(n.Server, "new", nil)
		time.Sleep(time.Second)
		assert.Equal(t, 1, n.Journal.Count("changed"))
	})
}

func TestStreamThatAMoveLeftBehindIsStillLookedAfter(t *testing.T) {
	eachNetworkAndProtocol(t, func(t *testing.T, n network) {
		m := e2e.Serve(t, n.Entry)
		watch := e2e.WatchEditTools(t.Context(), t, m)
		watch.AwaitValue("0")
		burst(t.Context(), t, m, 4)
		n.Stall(2 * time.Second) // which is long enough for a move, and too short for proof
		require.NoError(t, e2e.EchoWithin(t.Context(), m, 0))
		time.Sleep(10 * time.Second)

		n.BlackHole()
		require.Error(t, e2e.EchoWithin(t.Context(), m, time.Second))
		start := time.Now()
		ts.Add(n.Server, "edit-1", nil)
		watch.AwaitValue("1")
		assert.Less(t, time.Since(start), 6*time.Second)
	})
}

func TestWhatOnlyLooksDeadCostsNoStreamAndNoCall(t *testing.T) {
	for name, disturb := range map[string]func(network){
		"slow replies":  func(network) {},
		"a slow link":   func(n network) { n.Delay(700 * time.Millisecond) },
		"a brief stall": func(n network) { n.Stall(2 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			eachNetworkAndProtocol(t, func(t *testing.T, n network) {
				const callers = 32
				n.Script(func(v *ts.Visit) {
					if e2e.IsNotificationStream(v) {
						n.Journal.Write("stream")
					}
					v.Pass()
				})
				m := e2e.Serve(t, n.Entry)
				var yields atomic.Int32
				watching := e2e.Aside(func() error {
					m.WatchTools(t.Context(), "s")(func([]*mcp.Tool, error) bool { return yields.Add(1) > 0 })
					return nil
				})
				burst(t.Context(), t, m, callers)
				before, yielded := n.Accepted(), yields.Load()
				disturb(n)
				e2e.Concurrently(callers, func(i int) {
					time.Sleep(time.Duration(i) * 50 * time.Millisecond)
					for range 8 {
						assert.NoError(t, e2e.CallErr(t.Context(), m, "nap", ts.Args{N: 5000}))
					}
				})
				assert.Equal(t, [2]int32{1, yielded}, [2]int32{int32(n.Journal.Count("stream")), yields.Load()})
				most := 2
				if name != "slow replies" { // one move
					most = map[bool]int{false: callers + 4, true: 4}[n.http2]
				}
				assert.LessOrEqual(t, n.Accepted()-before, most)
				require.NoError(t, m.Close())
				require.NoError(t, <-watching)
			})
		})
	}
}

func TestProbeHasNoCredentialsAndIsSentAtMostOnceASecond(t *testing.T) {
	t.Parallel()
	eachNetwork(t, e2e.InitializeVersion, func(t *testing.T, n network) {
		next := n.Entry.HTTPClient.Transport
		n.Entry.HTTPClient.Transport = e2e.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodOptions {
				n.Journal.Write("probe")
				assert.Empty(t, req.Header)
				assert.Equal(t, "*", req.URL.RequestURI())
			}
			return next.RoundTrip(req)
		})
		n.Entry.URL, n.Entry.Headers = n.URL+"?key=secret", map[string]string{"X-Key": "secret"}
		m := n.ServeUsers(t)
		burst(e2e.AsUser(t, 0), t, m, 120)
		lastFailure(func(int) error { return e2e.CallErr(e2e.AsUser(t, 0), m, "nap", ts.Args{N: 20_000}) })
		assert.InDelta(t, 6, n.Journal.Count("probe"), 5)
	})
}

func TestEveryConnectionComesFromTheEntrysClient(t *testing.T) {
	t.Parallel()
	for name, newTransport := range map[string]func(dial func(context.Context, string, string) (net.Conn, error)) http.RoundTripper{
		"wrapped": func(dial func(context.Context, string, string) (net.Conn, error)) http.RoundTripper {
			inner := &http.Transport{DialContext: dial}
			t.Cleanup(inner.CloseIdleConnections)
			return e2e.RoundTripper(inner.RoundTrip)
		},
		"with the older Dial": func(dial func(context.Context, string, string) (net.Conn, error)) http.RoundTripper {
			//nolint:staticcheck // deprecated, and still honoured
			own := &http.Transport{Dial: func(network, addr string) (net.Conn, error) { return dial(context.Background(), network, addr) }}
			t.Cleanup(own.CloseIdleConnections)
			return own
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWeb(t, "")
			var dialed atomic.Int32
			w.Entry.HTTPClient = &http.Client{Transport: newTransport(func(ctx context.Context, network, addr string) (net.Conn, error) {
				dialed.Add(1)
				return new(net.Dialer).DialContext(ctx, network, addr)
			})}
			e2e.RequireWorks(t, e2e.Serve(t, w.Entry))
			time.Sleep(2 * time.Second) // in which the manager looks whether the server is stopping
			_, accepted := w.Connections()
			assert.EqualValues(t, dialed.Load(), accepted)
			w.Shutdown()
		})
	}
}
