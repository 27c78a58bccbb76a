package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

const (
	jsonType   = "application/json"
	streamType = "text/event-stream"
)

// A web is a scripted HTTP server, and an entry for it.
type web struct {
	*ts.Site
	entry cm.ServerEntry
	j     ts.Journal
}

func newWeb(t *testing.T, version string) web {
	j := ts.NewJournal(t)
	entry, site := httpEntry(t, ts.New(j, nil), version, mcp.StreamableHTTPOptions{})
	return web{site, entry, j}
}

func eachProtocol(t *testing.T, test func(*testing.T, web)) {
	t.Parallel()
	for _, version := range []string{initializeVersion, statelessVersion} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, newWeb(t, version))
		})
	}
}

func replying(status int, contentType, body string) func(*ts.Visit) {
	return func(v *ts.Visit) { v.Reply(status, contentType, body) }
}

// refuseSession scripts the reply to every request in the current session.
func (w web) refuseSession(t *testing.T, m *cm.Manager, refuse func(*ts.Visit)) {
	session, err := m.Client(t.Context(), "s")
	require.NoError(t, err)
	id := session.ID()
	w.Script(func(v *ts.Visit) {
		if v.Request.Header.Get("Mcp-Session-Id") == id {
			refuse(v)
		} else {
			v.Pass()
		}
	})
}

var staleReplies = map[string]func(*ts.Visit){
	"404 with text":  replying(404, "text/plain", "not found"),
	"404 with an id": replying(404, jsonType, `{"jsonrpc":"2.0","id":"server-error","error":{"code":-32600,"message":"Session not found"}}`),
	"400 with text":  replying(400, "", "Bad Request: No valid session ID provided"),
	"400 with no id": replying(400, jsonType, `{"jsonrpc":"2.0","error":{"code":-32000,"message":"Bad Request: No valid session ID provided"}}`),
}

func TestCallOnAStaleSessionIsResent(t *testing.T) {
	t.Parallel()
	for name, refuse := range staleReplies {
		t.Run(name, func(t *testing.T) {
			w := newWeb(t, "")
			m := serve(t, w.entry)
			requireWorks(t, m)
			w.refuseSession(t, m, refuse)
			concurrently(20, func(int) { assert.NoError(t, callErr(t.Context(), m, "record", ts.Args{})) })
			assert.Equal(t, [2]int{2, 20}, [2]int{w.j.Count("connect"), w.j.Count("ran")})
			assert.Zero(t, m.Status()[0].Failures)
		})
	}
}

func TestRestartAtTheSameAddressGoesUnnoticed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		for range 20 {
			requireWorks(t, m) // with a pooled connection that has only just been closed
			w.Stop()
			w.Forget()
			w.Start()
		}
	})
}

func TestStaleSessionIsResentOnlyOnce(t *testing.T) {
	w := newWeb(t, "")
	w.OnTool("record", replying(404, "text/plain", "session not found"))
	failure := requireClass(t, callErr(t.Context(), serve(t, w.entry), "record", ts.Args{}, cm.Idempotent()), cm.ErrUnavailable)
	assert.Equal(t, 404, failure.HTTPStatus)
	assert.Equal(t, 2, w.j.Count("connect"))
}

func TestTalkOfTheSessionWithoutProof(t *testing.T) {
	const withID = `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32001,"message":"Session expired"}}`
	for _, test := range []struct {
		reply    func(*ts.Visit)
		class    error
		sessions int
	}{
		{replying(500, "text/plain", "unknown session"), cm.ErrOutcomeUnknown, 2},
		{replying(410, "text/plain", "Session has expired"), cm.ErrUnavailable, 2},
		{replying(404, jsonType, withID), nil, 2},
		{replying(400, jsonType, withID), nil, 2},
		{replying(200, jsonType, withID), nil, 1},
		{func(v *ts.Visit) { v.Reply(404, jsonType, ""); v.Drop() }, cm.ErrOutcomeUnknown, 1}, // the answer may have been next
		{func(v *ts.Visit) { v.Reply(404, jsonType, withID[:30]); v.Drop() }, cm.ErrOutcomeUnknown, 1},
		{replying(400, "text/plain", "malformed"), cm.ErrUnavailable, 1},
	} {
		w := newWeb(t, "")
		m := serve(t, w.entry)
		w.OnTool("record", func(v *ts.Visit) {
			w.j.Write("try")
			test.reply(v)
		})
		requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), test.class)
		requireWorks(t, m)
		assert.Equal(t, [2]int{1, test.sessions}, [2]int{w.j.Count("try"), w.j.Count("connect")})
	}
}

func TestAnswerUnderAnyStatus(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		answer := `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"no","data":"` + strings.Repeat("x", 100_000) + `"}}`
		for _, status := range []int{400, 401, 404, 429, 500, 503} {
			for contentType, body := range map[string]string{jsonType: answer, streamType: "data: " + answer + "\n\n"} {
				w.OnTool("record", replying(status, contentType, body))
				err := callErr(t.Context(), m, "record", ts.Args{}, cm.Idempotent())
				assert.Equal(t, status, requireClass(t, err, nil).HTTPStatus)
				require.ErrorIs(t, err, &jsonrpc.Error{Code: -32602})
			}
			w.OnTool("record", replying(status, "text/plain", answerWith("$ID", "it ran")))
			require.NoError(t, callErr(t.Context(), m, "record", ts.Args{}))
		}
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

func TestLostAnswerLeavesTheOutcomeUnknown(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		w.entry.Headers = map[string]string{"Idempotency-Key": "net/http replays these"}
		m := serve(t, w.entry)
		bystander := startBlocked(t.Context(), t, m, w.j)
		for name, lose := range map[string]func(*ts.Visit){
			"dropped":      (*ts.Visit).Drop,
			"stream cut":   func(v *ts.Visit) { v.Reply(200, streamType, `data: {"jsonrpc":"2.0","id":$ID,"res`); v.Drop() },
			"stream ended": replying(200, streamType, ": nothing\n\n"),
			"body cut":     func(v *ts.Visit) { v.Reply(200, jsonType, `{"jsonrpc":`); v.Drop() },
			"not resumed":  replying(200, streamType, "id: 1\nretry: 1\n\n"),
			"502":          replying(502, "text/html", "<h1>Bad Gateway</h1>"),
			"503":          replying(503, "text/plain", ""),
			"504":          replying(504, "text/plain", ""),
		} {
			var losses atomic.Int32
			w.OnTool("record", func(v *ts.Visit) {
				if losses.Add(-1) < 0 {
					v.Pass()
					return
				}
				v.Run()
				lose(v)
			})
			runs := func(lost int32, opts ...cm.CallOption) (int, error) {
				requireWorks(t, m) // so that the connection is a reused one
				losses.Store(lost)
				before := w.j.Count("ran")
				err := callErr(t.Context(), m, "record", ts.Args{}, opts...)
				return w.j.Count("ran") - before, err
			}
			n, err := runs(1)
			requireClass(t, err, cm.ErrOutcomeUnknown)
			assert.Equal(t, 1, n, name)

			n, err = runs(1, cm.Idempotent())
			require.NoError(t, err, name)
			assert.Equal(t, 2, n, name)

			n, err = runs(9, cm.Idempotent())
			requireClass(t, err, cm.ErrOutcomeUnknown)
			assert.Equal(t, 2, n, name)
		}
		w.j.Write("release")
		require.NoError(t, <-bystander)
	})
}

func TestReadsAndListingsAreResent(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		requireWorks(t, m)
		var requests atomic.Int32
		w.Script(func(v *ts.Visit) {
			if requests.Add(1)%2 == 1 {
				v.Drop()
			}
			v.Pass()
		})
		_, err := m.ReadResource(t.Context(), "s", ts.Resource)
		require.NoError(t, err)
		_, err = m.ListTools(t.Context(), "s")
		require.NoError(t, err)
	})
}

func TestDoubtOutlivesAResendThatIsTurnedAway(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		var tries atomic.Int32
		w.OnTool("record", func(v *ts.Visit) {
			if tries.Add(1) == 1 {
				v.Drop()
			}
			v.Reply(403, "text/plain", "no")
		})
		err := callErr(t.Context(), serve(t, w.entry), "record", ts.Args{}, cm.Idempotent())
		requireClass(t, err, cm.ErrOutcomeUnknown, "connection lost", "403")
	})
}

func TestDoubtOutlivesALaterRound(t *testing.T) {
	w := newWeb(t, statelessVersion)
	w.OnTool("record", func(v *ts.Visit) {
		if w.j.Write("round"); w.j.Count("round") == 1 {
			v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"result":{"resultType":"input_required","requestState":"half done"}}`)
		} else {
			v.Reply(403, "text/plain", "no")
		}
	})
	ctx, pass := newDeadline()
	m := serve(t, w.entry)
	done := aside(func() error { return callErr(ctx, m, "record", ts.Args{}) })
	w.j.Await(t, "round", 3)
	pass()
	requireClass(t, <-done, cm.ErrOutcomeUnknown, "403")
}

func TestCutStreamIsResumed(t *testing.T) {
	j := ts.NewJournal(t)
	server := ts.New(j, nil)
	ts.Add(server, "poll", func(_ context.Context, req *mcp.CallToolRequest, _ ts.Args) (string, error) {
		j.Write("ran")
		req.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: time.Millisecond})
		return "resumed", nil
	})
	entry, _ := httpEntry(t, server, "", mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)})
	got, err := call(t.Context(), serve(t, entry), "poll", ts.Args{})
	require.NoError(t, err)
	assert.Equal(t, "resumed", got)
	assert.Equal(t, 1, j.Count("ran"))
}

func TestStaleSessionSparesARunningCall(t *testing.T) {
	w := newWeb(t, "")
	m := serve(t, w.entry)
	running := startBlocked(t.Context(), t, m, w.j)
	w.Forget()
	requireWorks(t, m)
	assert.Equal(t, 2, w.j.Count("connect"))
	w.j.Write("release")
	assert.NoError(t, <-running)
}

func TestRefusedRequestIsUnavailable(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		bystander := startBlocked(t.Context(), t, m, w.j)
		for _, status := range []int{401, 403, 413, 403} {
			w.OnTool("record", replying(status, "text/plain", "ask\nthe admin"+strings.Repeat(".", 100_000)))
			failure := requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrUnavailable, fmt.Sprint(status), "ask the admin")
			assert.Equal(t, status, failure.HTTPStatus)
			assert.Less(t, len(failure.Error()), 512)
		}
		w.j.Write("release")
		require.NoError(t, <-bystander)
		requireWorks(t, m)
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

func TestRetryAfterIsReported(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		for status, class := range map[int]error{429: cm.ErrUnavailable, 503: cm.ErrOutcomeUnknown} {
			for header, want := range map[string]time.Duration{
				"3600": time.Hour, time.Now().Add(time.Hour).UTC().Format(http.TimeFormat): time.Hour, "0": 0, "soon": 0,
			} {
				var tries atomic.Int32
				w.OnTool("record", func(v *ts.Visit) {
					tries.Add(1)
					v.Header().Set("Retry-After", header)
					v.Reply(status, "text/plain", "")
				})
				failure := requireClass(t, callErr(t.Context(), m, "record", ts.Args{}, cm.Idempotent()), class)
				assert.InDelta(t, want, failure.RetryAfter, float64(want/10))
				assert.EqualValues(t, 1, tries.Load())
			}
		}
	})
}

func TestSessionOutlivesRefusedConnections(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		requireWorks(t, m)
		w.Stop()
		for range 5 {
			requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrUnavailable, "refused")
		}
		assert.Equal(t, cm.StateDown, m.Status()[0].State)
		assert.True(t, m.IsConnected("s"))
		w.Start()
		eventuallyWorks(t, m)
		assert.Equal(t, cm.StateConnected, m.Status()[0].State)
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

func TestUnansweredHandshakeEndsAtItsDeadline(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		w.Script((*ts.Visit).Hang)
		w.entry.Policy.ConnectTimeout = 100 * time.Millisecond
		err := callErr(t.Context(), serve(t, w.entry), "echo", ts.Args{})
		requireClass(t, err, cm.ErrUnavailable, "ConnectTimeout")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestServerThatAnswersOnlyCallsHoldsNothingUp(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		w.Script(func(v *ts.Visit) {
			if v.Request.Method != http.MethodPost || v.Method == "notifications/cancelled" || v.Method == "subscriptions/listen" {
				v.Hang()
			} else {
				v.Pass()
			}
		})
		w.entry.Policy.StopTimeout = 100 * time.Millisecond
		w.entry.ClientOptions = &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {}}
		m := serve(t, w.entry)
		requireWorks(t, m)
		require.NoError(t, m.Disconnect(t.Context(), "s"))
		running := startBlocked(t.Context(), t, m, w.j)
		require.NoError(t, m.Close())
		require.ErrorIs(t, <-running, cm.ErrClosed)
		w.j.Write("release")
	})
}

func TestSessionIsDeletedAtClose(t *testing.T) {
	server := ts.New("", nil)
	entry, _ := httpEntry(t, server, "", mcp.StreamableHTTPOptions{})
	m := serve(t, entry)
	requireWorks(t, m)
	require.NoError(t, m.Close())
	for range server.Sessions() {
		t.Error("the server still has the session")
	}
}

func TestTimeoutInTheMiddleOfABodySparesOtherCalls(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		bystander := startBlocked(t.Context(), t, m, w.j)
		for i, start := range [][2]string{{jsonType, `{"jsonrpc":"2.0",`}, {streamType, "id: 1\n\ndata: {"}} {
			w.OnTool("record", func(v *ts.Visit) {
				v.Reply(200, start[0], start[1])
				w.j.Write("sending")
				v.Hang()
			})
			ctx, pass := newDeadline()
			slow := aside(func() error { return callErr(ctx, m, "record", ts.Args{}) })
			w.j.Await(t, "sending", i+1)
			pass()
			requireClass(t, <-slow, cm.ErrOutcomeUnknown, "deadline")
		}
		w.j.Write("release")
		require.NoError(t, <-bystander)
		requireWorks(t, m)
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

// Each round needs 64 connections at once, and each stream ends only after its
// call has returned. A stalled machine can cost a round its connections, but a
// client that cuts streams or keeps few would lose them every time.
func TestConnectionsAreReused(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		const callers = 64
		m := serve(t, w.entry)
		var seen sync.Map // the client's end of each connection
		ts.Eventually(t, "a round with no new connection", func() bool {
			var reused atomic.Int32
			var arrived, ended sync.WaitGroup
			arrived.Add(callers)
			ended.Add(callers)
			returned := make(chan struct{})
			w.OnTool("echo", func(v *ts.Visit) {
				defer ended.Done()
				if _, old := seen.LoadOrStore(v.Request.RemoteAddr, true); old {
					reused.Add(1)
				}
				arrived.Done()
				arrived.Wait()
				v.Reply(200, streamType, "data: "+answerWith("$ID", "hello")+"\n\n")
				<-returned
			})
			concurrently(callers, func(int) { assert.NoError(t, callErr(t.Context(), m, "echo", ts.Args{})) })
			close(returned)
			ended.Wait()
			return reused.Load() == callers
		})
	})
}

func TestRedirectsAreFollowedOnlyWithinTheOrigin(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		w.entry.Headers = map[string]string{"X-Api-Key": "hunter2"}
		redirect := func(status int, to string) {
			w.Script(func(v *ts.Visit) {
				assert.Equal(t, "hunter2", v.Request.Header.Get("X-Api-Key"))
				if v.Request.URL.Path == "/mcp" {
					http.Redirect(v, v.Request, to, status)
				} else {
					v.Pass()
				}
			})
		}
		m := serve(t, w.entry)
		for _, status := range []int{301, 302, 307, 308} {
			redirect(status, "/mcp/")
			requireWorks(t, m)
		}

		other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other origin was asked") }))
		defer other.Close()
		redirect(307, other.URL+"/mcp")
		requireClass(t, callErr(t.Context(), m, "echo", ts.Args{}), cm.ErrUnavailable, "another origin", other.URL)

		redirect(307, "/mcp")
		requireClass(t, callErr(t.Context(), m, "echo", ts.Args{}), cm.ErrUnavailable, "too many redirects")

		redirect(303, "/result")
		requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrOutcomeUnknown, "303", "/result")
		assert.Zero(t, w.j.Count("ran"), "a POST was repeated after See Other")

		redirect(307, "/mcp/")
		w.entry.HTTPClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		requireClass(t, callErr(t.Context(), serve(t, w.entry), "echo", ts.Args{}), cm.ErrUnavailable, "redirect not followed")
	})
}

func TestReplyThatIsNotMCPIsDescribed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		for _, test := range []struct {
			status            int
			contentType, body string
		}{
			{200, "text/html", "<html>Sign in</html>"},
			{200, jsonType, `{"status":"ok"}`},
			{404, "text/plain", "404 page not found"},
			{405, "text/html", "Not Allowed"},
			{302, "text/html", "Found"},
		} {
			w.Script(func(v *ts.Visit) {
				v.Header().Set("Location", "/login")
				v.Reply(test.status, test.contentType+"; charset=utf-8", test.body)
			})
			for _, transport := range []cm.Transport{cm.TransportHTTP, cm.TransportSSE} {
				if w.entry.Transport = transport; transport == cm.TransportSSE && test.status == 302 {
					continue // a GET follows it
				}
				err := callErr(t.Context(), serve(t, w.entry), "echo", ts.Args{})
				assert.Equal(t, test.status, requireClass(t, err, cm.ErrUnavailable, test.contentType, test.body).HTTPStatus)
			}
		}
	})
}

func TestEndlessMessageOverHTTPIsRefused(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		w.entry.Policy.MaxMessageBytes = 100_000
		m := serve(t, w.entry)
		for _, endless := range [][3]string{{jsonType, "{", " "}, {streamType, "data: ", "x"}, {streamType, "id: 1\n\n", "data: xxxxxxxxx\n"}} {
			w.OnTool("record", func(v *ts.Visit) {
				v.Reply(200, endless[0], endless[1])
				for chunk := strings.Repeat(endless[2], 4<<10); v.Send(chunk); {
					continue
				}
			})
			requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrOutcomeUnknown, "MaxMessageBytes")
		}
		requireWorks(t, m)
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

func TestDeepOrGarbledMessageOverHTTPIsRefused(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		for _, answer := range unusableAnswers() {
			for contentType, body := range map[string]string{jsonType: answer, streamType: "data: " + answer + "\n\n"} {
				w.OnTool("record", replying(200, contentType, body))
				requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrOutcomeUnknown)
			}
		}
		requireWorks(t, m)
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

func TestStrayAnswersOverHTTPAreIgnored(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		bystander := startBlocked(t.Context(), t, m, w.j)
		const bystanderID = "2" // the first request after the handshake
		var stream string
		for _, data := range []string{
			answerWith("987654", "unknown"), answerWith(bystanderID, "not yours"), "not JSON",
			`{"jsonrpc":"2.0","method":"notifications/progress","params":{"a":tru}}`,
			answerWith("$ID", "first"), answerWith("$ID", "second"),
		} {
			stream += "data: " + data + "\r\n\r\n"
		}
		w.OnTool("record", func(v *ts.Visit) {
			v.Header().Set("Mcp-Session-Id", "another")
			v.Reply(200, streamType, stream)
		})
		got, err := call(t.Context(), m, "record", ts.Args{})
		require.NoError(t, err)
		assert.Equal(t, "first", got)

		w.OnTool("record", replying(200, jsonType, answerWith(bystanderID, "not yours")))
		requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrOutcomeUnknown)
		assert.Empty(t, bystander)
		w.j.Write("release")
		require.NoError(t, <-bystander)
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestSuppliedHTTPClient(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		type key struct{}
		base := &http.Transport{}
		t.Cleanup(base.CloseIdleConnections)
		client := &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
			w.j.Write("value %v", req.Context().Value(key{}))
			assert.Nil(t, req.GetBody)
			return base.RoundTrip(req)
		})}
		w.entry.HTTPClient, w.entry.Headers = client, map[string]string{"Host": "localhost", "Accept": "text/html"}
		w.entry.URL = strings.Replace(w.URL, "//", "//me:hunter2@", 1) + "?tenant=a"
		w.OnTool("echo", func(v *ts.Visit) {
			user, password, _ := v.Request.BasicAuth()
			assert.Equal(t, []string{"me", "hunter2", "tenant=a", "localhost"}, []string{user, password, v.Request.URL.RawQuery, v.Request.Host})
			v.Pass()
		})
		m := serve(t, w.entry)
		require.NoError(t, callErr(context.WithValue(t.Context(), key{}, "span"), m, "echo", ts.Args{}))
		assert.Equal(t, 1, w.j.Count("value span"), "the call's values reach the call, and not the handshake")
		assert.Nil(t, client.CheckRedirect)

		w.Stop()
		requireClass(t, callErr(t.Context(), m, "echo", ts.Args{}), cm.ErrUnavailable, "refused")
	})
}

func TestSSEServerRestarts(t *testing.T) {
	j := ts.NewJournal(t)
	entry, site := sseEntry(t, ts.New(j, nil))
	m := serve(t, entry)
	site.OnTool("record", replying(413, "text/plain", "too large"))
	requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrUnavailable, "413")
	site.OnTool("record", replying(400, jsonType, `{"jsonrpc":"2.0","id":$ID,"error":{"code":1,"message":"no"}}`))
	requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), nil, "no")
	site.Forget()
	requireWorks(t, m)
	assert.Equal(t, 2, j.Count("connect"))

	running := startBlocked(t.Context(), t, m, j)
	site.Stop()
	requireClass(t, <-running, cm.ErrOutcomeUnknown)
	j.Write("release")
	site.Start()
	requireWorks(t, m)
}

func TestSSEEndpointAtAnotherOrigin(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other origin was asked") }))
	defer other.Close()
	entry, site := sseEntry(t, ts.New("", nil))
	site.Script(func(v *ts.Visit) {
		v.Reply(200, streamType, "event: endpoint\ndata: "+other.URL+"/messages\n\n")
		v.Hang()
	})
	requireClass(t, callErr(t.Context(), serve(t, entry), "echo", ts.Args{}), cm.ErrUnavailable, "another origin")

	site.Script(replying(200, streamType, "data: hello\n\n"))
	requireClass(t, callErr(t.Context(), serve(t, entry), "echo", ts.Args{}), cm.ErrUnavailable, "no endpoint")
}
