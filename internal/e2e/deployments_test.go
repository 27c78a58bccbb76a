package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

func TestSessionStaysOnTheReplicaThatACookieNames(t *testing.T) {
	w := newWeb(t, "")
	var mu sync.Mutex
	replicaOf, replicas := map[string]string{}, 0
	w.Script(func(v *ts.Visit) {
		mu.Lock()
		assert.Equal(t, "theme=dark", v.Request.Cookies()[0].String())
		assert.Len(t, v.Request.CookiesNamed("theme"), 1)
		if session := v.Request.Header.Get("Mcp-Session-Id"); session == "" {
			assert.Empty(t, v.Request.CookiesNamed("replica"), "a new session has another's cookie")
			replicas++
			http.SetCookie(v, &http.Cookie{Name: "replica", Value: fmt.Sprint(replicas)})
			http.SetCookie(v, &http.Cookie{Name: "theme", Value: "light"})
		} else if cookie, err := v.Request.Cookie("replica"); assert.NoError(t, err) {
			assert.Contains(t, []string{"", cookie.Value}, replicaOf[session])
			replicaOf[session] = cookie.Value
		}
		mu.Unlock()
		v.Pass()
	})
	w.entry.Headers = map[string]string{"Cookie": "theme=dark"}
	m := serve(t, w.entry)
	for range 2 {
		requireWorks(t, m)
		assert.NoError(t, m.Disconnect(t.Context(), "s"))
	}
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, [2]int{2, 2}, [2]int{replicas, len(replicaOf)})
}

// frontDoor returns a client that reaches w at https://front.test. Every request
// to http://front.test gets the reply of plain.
func frontDoor(w web, plain http.HandlerFunc) *http.Client {
	return &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.URL.Scheme == "http" {
			reply := httptest.NewRecorder()
			plain(reply, req)
			return reply.Result(), nil
		}
		req = req.Clone(req.Context())
		req.URL, _ = url.Parse(w.URL)
		return http.DefaultTransport.RoundTrip(req)
	})}
}

func TestRedirectToHTTPSIsFollowed(t *testing.T) {
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	eachProtocol(t, func(t *testing.T, w web) {
		redirected := func(status int, to string) *cm.Manager {
			entry := w.entry
			entry.URL = "http://front.test/mcp"
			entry.HTTPClient = frontDoor(w, func(rw http.ResponseWriter, req *http.Request) { http.Redirect(rw, req, to, status) })
			return serve(t, entry)
		}
		for _, status := range []int{301, 302, 307, 308} {
			requireWorks(t, redirected(status, "https://front.test/mcp"))
		}
		for _, to := range []string{"https://front.test:8443/mcp", "https://other.test/mcp"} {
			requireClass(t, callErr(t.Context(), redirected(307, to), "echo", ts.Args{}), cm.ErrUnavailable, "another origin")
		}
		w.Script(func(v *ts.Visit) { http.Redirect(v, v.Request, "http://front.test/back", http.StatusTemporaryRedirect) })
		requireClass(t, callErr(t.Context(), redirected(307, "https://front.test/mcp"), "echo", ts.Args{}), cm.ErrUnavailable, "from https to http")
	})
}

func TestCheckRedirectSeesTheReplyAndMayAddAHeader(t *testing.T) {
	w := newWeb(t, "")
	w.Script(func(v *ts.Visit) {
		if v.Request.Header.Get("X-Moved") == "307" {
			v.Pass()
		} else {
			http.Redirect(v, v.Request, "/mcp/", http.StatusTemporaryRedirect)
		}
	})
	w.entry.HTTPClient = &http.Client{CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		next.Header.Set("X-Moved", fmt.Sprint(next.Response.StatusCode))
		return nil
	}}
	requireWorks(t, serve(t, w.entry))
}

func TestSSEEndpointThatLacksItsPrefixIsNamed(t *testing.T) {
	for _, kind := range []cm.Transport{cm.TransportSSE, ""} {
		w := newWeb(t, "")
		w.entry.Transport = kind
		w.Script(func(v *ts.Visit) {
			if v.Request.Method != http.MethodGet {
				v.Reply(404, "text/plain", "Not Found")
				return
			}
			v.Reply(200, streamType, "event: endpoint\ndata: /messages/?session_id=hunter2hunter2\n\n")
			assert.NoError(t, http.NewResponseController(v.ResponseWriter).Flush())
			<-v.Request.Context().Done()
		})
		err := callErr(t.Context(), serve(t, w.entry), "echo", ts.Args{})
		requireClass(t, err, cm.ErrUnavailable, "404", "endpoint that the server announced", "/messages/")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestFallbackToSSE(t *testing.T) {
	const noSession = `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"which session?"}}`
	oldServer := func(get func(*ts.Visit)) *cm.Manager {
		entry, site := sseEntry(t, ts.New("", nil))
		entry.Transport = ""
		site.Script(func(v *ts.Visit) {
			switch {
			case v.Request.Method == http.MethodGet:
				get(v)
			case v.Request.URL.RawQuery == "":
				v.Reply(400, jsonType, noSession)
			default:
				v.Pass()
			}
		})
		return serve(t, entry)
	}
	requireWorks(t, oldServer((*ts.Visit).Pass))

	err := callErr(t.Context(), oldServer(replying(401, "text/plain", "sign in")), "echo", ts.Args{})
	assert.Equal(t, 401, requireClass(t, err, cm.ErrUnavailable, "which session?", "sign in").HTTPStatus)

	err = callErr(t.Context(), oldServer(replying(405, "text/plain", "no GET")), "echo", ts.Args{})
	assert.Equal(t, 400, requireClass(t, err, cm.ErrUnavailable, "which session?").HTTPStatus)
}

func TestListingStartsAgainWhenACachedCursorHasExpired(t *testing.T) {
	w := newWeb(t, statelessVersion)
	var era, issued atomic.Int32
	w.Script(func(v *ts.Visit) {
		switch body := string(v.Body); {
		case v.Method != "prompts/list":
			v.Pass()
		case !strings.Contains(body, `"cursor"`):
			v.Reply(200, jsonType, fmt.Sprintf(`{"jsonrpc":"2.0","id":$ID,"result":{"ttlMs":60000,"cacheScope":"public",`+
				`"prompts":[{"name":"first"}],"nextCursor":"era %d"}}`, issued.Load()))
		case strings.Contains(body, fmt.Sprint("era ", era.Load())):
			v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"result":{"prompts":[{"name":"second"}]}}`)
		default:
			v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"expired cursor"}}`)
		}
	})
	m := serve(t, w.entry)
	for range 3 {
		issued.Store(era.Add(1))
		prompts, err := m.ListPrompts(t.Context(), "s")
		require.NoError(t, err)
		assert.Equal(t, []*mcp.Prompt{{Name: "first"}, {Name: "second"}}, prompts)
	}

	session, err := m.Client(t.Context(), "s")
	require.NoError(t, err)
	bySession := func() (last error) {
		for _, err := range session.Prompts(t.Context(), nil) {
			last = err
		}
		return last
	}
	issued.Store(era.Add(1))
	require.ErrorContains(t, bySession(), "expired cursor")
	require.NoError(t, bySession())

	era.Add(1) // now even a fresh cursor is refused
	_, err = m.ListPrompts(t.Context(), "s")
	require.ErrorContains(t, err, "expired cursor")
}
