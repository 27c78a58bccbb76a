package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

// newCatalogue returns a server whose lists have several pages.
func newCatalogue() *mcp.Server {
	server := ts.New("", &mcp.ServerOptions{
		PageSize: 2,
		CompletionHandler: func(_ context.Context, req *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
			value := req.Params.Argument.Value + "ice of " + req.Params.Context.Arguments["team"]
			return &mcp.CompleteResult{Completion: mcp.CompletionResultDetails{Values: []string{value}}}, nil
		},
	})
	for _, name := range []string{"a", "b", "c"} {
		server.AddResource(&mcp.Resource{Name: name, URI: "test://" + name}, nil)
		server.AddResourceTemplate(&mcp.ResourceTemplate{Name: name, URITemplate: "test://" + name + "/{id}"}, nil)
		server.AddPrompt(&mcp.Prompt{Name: name}, func(_ context.Context, req *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			text := &mcp.TextContent{Text: "hello " + req.Params.Arguments["who"]}
			return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: text}}}, nil
		})
	}
	return server
}

// A catalogueQuery is one of the manager's methods, with its result reduced to text.
type catalogueQuery struct {
	method, name, want string
	run                func(context.Context, *cm.Manager, ...cm.CallOption) (string, error)
}

func joinItemNames[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items {
		names = append(names, name(item))
	}
	return strings.Join(names, " ")
}

func newCompleteParams() *mcp.CompleteParams {
	return &mcp.CompleteParams{
		Ref:      &mcp.CompleteReference{Type: "ref/prompt", Name: "a"},
		Argument: mcp.CompleteParamsArgument{Name: "who", Value: "al"},
		Context:  &mcp.CompleteContext{Arguments: map[string]string{"team": "platform"}},
	}
}

var catalogueQueries = []catalogueQuery{
	{"resources/list", "", "a b c greeting", func(ctx context.Context, m *cm.Manager, opts ...cm.CallOption) (string, error) {
		items, err := m.ListResources(ctx, "s", opts...)
		return joinItemNames(items, func(r *mcp.Resource) string { return r.Name }), err
	}},
	{"resources/templates/list", "", "a b c", func(ctx context.Context, m *cm.Manager, opts ...cm.CallOption) (string, error) {
		items, err := m.ListResourceTemplates(ctx, "s", opts...)
		return joinItemNames(items, func(r *mcp.ResourceTemplate) string { return r.Name }), err
	}},
	{"prompts/list", "", "a b c", func(ctx context.Context, m *cm.Manager, opts ...cm.CallOption) (string, error) {
		items, err := m.ListPrompts(ctx, "s", opts...)
		return joinItemNames(items, func(p *mcp.Prompt) string { return p.Name }), err
	}},
	{"prompts/get", "a", "hello bob", func(ctx context.Context, m *cm.Manager, opts ...cm.CallOption) (string, error) {
		res, err := m.GetPrompt(ctx, "s", "a", map[string]string{"who": "bob"}, opts...)
		if err != nil {
			return "", err
		}
		return res.Messages[0].Content.(*mcp.TextContent).Text, nil
	}},
	{"completion/complete", "a", "alice of platform", func(ctx context.Context, m *cm.Manager, opts ...cm.CallOption) (string, error) {
		res, err := m.Complete(ctx, "s", newCompleteParams(), opts...)
		if err != nil {
			return "", err
		}
		return res.Completion.Values[0], nil
	}},
}

func (q catalogueQuery) requireAnswer(t *testing.T, m *cm.Manager, opts ...cm.CallOption) {
	t.Helper()
	got, err := q.run(t.Context(), m, opts...)
	require.NoError(t, err, q.method)
	require.Equal(t, q.want, got, q.method)
}

// eachCatalogueQuery serves a catalogue over HTTP for each query. onQuery scripts
// the requests for that query's method.
func eachCatalogueQuery(t *testing.T, test func(t *testing.T, q catalogueQuery, m *cm.Manager, site *ts.Site, onQuery func(func(*ts.Visit)))) {
	t.Parallel()
	for _, q := range catalogueQueries {
		t.Run(strings.ReplaceAll(q.method, "/", "-"), func(t *testing.T) {
			t.Parallel()
			entry, site := httpEntry(t, newCatalogue(), "", mcp.StreamableHTTPOptions{})
			test(t, q, serve(t, entry), site, func(script func(*ts.Visit)) {
				site.Script(func(v *ts.Visit) {
					if v.Method == q.method {
						script(v)
					} else {
						v.Pass()
					}
				})
			})
		})
	}
}

func TestResourcesPromptsAndCompletionsWorkOnBothProtocols(t *testing.T) {
	t.Parallel()
	for _, version := range []string{initializeVersion, statelessVersion} {
		server := newCatalogue()
		overHTTP, _ := httpEntry(t, server, version, mcp.StreamableHTTPOptions{})
		overSSE, _ := sseEntry(t, server)
		for _, entry := range []cm.ServerEntry{overHTTP, overSSE, dialEntry(server), {Name: "s", Server: server}} {
			entry.ProtocolVersion = version
			m := serve(t, entry)
			for _, q := range catalogueQueries {
				q.requireAnswer(t, m)
			}
		}
	}
}

func TestAQueryIsResentAfterARestartAndOnceAfterALostAnswer(t *testing.T) {
	eachCatalogueQuery(t, func(t *testing.T, q catalogueQuery, m *cm.Manager, site *ts.Site, onQuery func(func(*ts.Visit))) {
		q.requireAnswer(t, m)
		site.Forget()
		q.requireAnswer(t, m)

		var drops atomic.Int32
		onQuery(func(v *ts.Visit) {
			if drops.Add(-1) >= 0 {
				v.Drop()
			}
			v.Pass()
		})
		drops.Store(1)
		q.requireAnswer(t, m)
		drops.Store(10)
		_, err := q.run(t.Context(), m)
		requireClass(t, err, cm.ErrOutcomeUnknown)
		assert.EqualValues(t, 8, drops.Load())
	})
}

func TestAQuerysErrorsAreThoseOfAnyCall(t *testing.T) {
	eachCatalogueQuery(t, func(t *testing.T, q catalogueQuery, m *cm.Manager, _ *ts.Site, onQuery func(func(*ts.Visit))) {
		onQuery(func(v *ts.Visit) {
			v.Reply(http.StatusOK, "application/json", `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"not today"}}`)
		})
		_, err := q.run(t.Context(), m)
		failure := requireClass(t, err, nil, "not today")
		assert.Equal(t, []string{"s", q.method, q.name}, []string{failure.Server, failure.Method, failure.Name})
		require.ErrorAs(t, err, new(*jsonrpc.Error))

		onQuery(func(v *ts.Visit) { v.Reply(http.StatusForbidden, "text/plain", "not you") })
		_, err = q.run(t.Context(), m)
		assert.Equal(t, http.StatusForbidden, requireClass(t, err, cm.ErrUnavailable, "not you").HTTPStatus)

		onQuery((*ts.Visit).Hang)
		_, err = q.run(t.Context(), m, cm.WithTimeout(20*time.Millisecond))
		require.ErrorIs(t, err, context.DeadlineExceeded)

		_, err = q.run(t.Context(), nil)
		require.ErrorIs(t, err, cm.ErrNotRegistered)
		assert.EqualValues(t, 3, m.Status()[0].Failures)
	})
}

func TestAListingWhosePagesNeverEndIsAnError(t *testing.T) {
	t.Parallel()
	for _, q := range catalogueQueries[:3] {
		for want, step := range map[string]int{"repeats a nextCursor": 0, "after 1000 pages": 1} {
			server, pages := newCatalogue(), 0
			server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
				return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
					pages += step
					switch cursor := fmt.Sprint(pages); method {
					case "resources/list":
						return &mcp.ListResourcesResult{NextCursor: cursor}, nil
					case "resources/templates/list":
						return &mcp.ListResourceTemplatesResult{NextCursor: cursor}, nil
					case "prompts/list":
						return &mcp.ListPromptsResult{NextCursor: cursor}, nil
					}
					return next(ctx, method, req)
				}
			})
			_, err := q.run(t.Context(), serve(t, cm.ServerEntry{Name: "s", Server: server}))
			requireClass(t, err, nil, q.method, want)
		}
	}
}

func TestAnInterceptorSeesEachQueryAndPingOnce(t *testing.T) {
	t.Parallel()
	var seen []string
	record := func(next cm.Invoker) cm.Invoker {
		return func(ctx context.Context, req *cm.Request) (mcp.Result, error) {
			seen = append(seen, fmt.Sprint(req.Method, " ", req.Name, " ", req.Params.GetMeta()["from"]))
			req.Params.GetMeta()["stamp"] = req.Method
			return next(ctx, req)
		}
	}
	j := ts.NewJournal(t)
	server := newCatalogue()
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if mcp.HasParams(req) {
				j.Write("%s %v", method, req.GetParams().GetMeta()["stamp"] == method)
			}
			return next(ctx, method, req)
		}
	})
	m := newManager(t, cm.Options{Interceptors: []cm.Interceptor{record}}, cm.ServerEntry{Name: "s", Server: server})
	var want []string
	for _, q := range catalogueQueries {
		q.requireAnswer(t, m, cm.WithMeta(mcp.Meta{"from": "caller"}))
		want = append(want, q.method+" "+q.name+" caller")
		assert.Positive(t, j.Count(q.method+" true"))
		assert.Zero(t, j.Count(q.method+" false"), "a page went without the interceptor's _meta")
	}
	require.NoError(t, m.Ping(t.Context(), "s"))
	assert.Equal(t, append(want, "ping  <nil>"), seen)
}

func TestCompleteChecksItsParamsAndLeavesThemAlone(t *testing.T) {
	t.Parallel()
	m := serve(t, cm.ServerEntry{Name: "s", Server: newCatalogue(), ProtocolVersion: statelessVersion})
	for _, bad := range []*mcp.CompleteParams{nil, {}, {Ref: &mcp.CompleteReference{Type: "ref/nothing"}}} {
		_, err := m.Complete(t.Context(), "s", bad)
		requireClass(t, err, nil, "params")
	}
	assert.False(t, m.IsConnected("s"))

	shared := newCompleteParams()
	concurrently(4, func(int) {
		_, err := m.Complete(t.Context(), "s", shared, cm.WithMeta(mcp.Meta{"from": "caller"}))
		assert.NoError(t, err)
	})
	assert.Equal(t, newCompleteParams(), shared)
}

func TestPingConnectsAndFollowsAServerDownAndUpAgain(t *testing.T) {
	eachNotebook(t, notebookWays, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxBackoff = time.Hour
		m := serve(t, n.entry)
		requireUp := func() {
			t.Helper()
			require.NoError(t, m.Ping(t.Context(), "s"))
			assert.Equal(t, cm.StateConnected, m.Status()[0].State)
			assert.NoError(t, m.Status()[0].LastError)
		}
		requireUp()
		if n.stop(); n.server == nil { // a child takes a moment to see that it must exit
			ts.Eventually(t, "the child to exit", func() bool { return !m.IsConnected("s") })
		}
		for range 4 {
			require.Error(t, m.Ping(t.Context(), "s"))
			assert.Equal(t, cm.StateDown, m.Status()[0].State)
			assert.Error(t, m.Status()[0].LastError)
		}
		n.start()
		requireUp()
		requireWorks(t, m)
	})
}

func TestEveryPingReachesTheServer(t *testing.T) {
	eachNotebook(t, notebookHeaderWays, func(t *testing.T, n *notebook) {
		m := serve(t, n.entry)
		n.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				n.journal.Write("request")
				res, err := next(ctx, method, req)
				if discovered, ok := res.(*mcp.DiscoverResult); ok && err == nil {
					discovered.Cacheable = mcp.Cacheable{TTLMs: 3_600_000, CacheScope: "public"}
				}
				return res, err
			}
		})
		for range 3 {
			before := n.journal.Count("request")
			require.NoError(t, m.Ping(t.Context(), "s"))
			assert.Greater(t, n.journal.Count("request"), before)
		}
	})
}

func TestPingSucceedsAtOnceAfterARestart(t *testing.T) {
	eachNotebook(t, notebookHeaderWays, func(t *testing.T, n *notebook) {
		m := serve(t, n.entry)
		require.NoError(t, m.Ping(t.Context(), "s"))
		n.stop()
		n.start()
		require.NoError(t, m.Ping(t.Context(), "s"))
		requireWorks(t, m)
	})
}

func TestPingKeepsToAPauseThatTheServerAskedFor(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverHTTP}, func(t *testing.T, n *notebook) {
		n.site.Script(func(v *ts.Visit) {
			n.journal.Write("request")
			v.Header().Set("Retry-After", "60")
			v.Reply(http.StatusServiceUnavailable, "text/plain", "down")
		})
		m := serve(t, n.entry)
		for range 3 {
			assert.Positive(t, requireClass(t, m.Ping(t.Context(), "s"), cm.ErrUnavailable).RetryAfter)
		}
		assert.Equal(t, 1, n.journal.Count("request"))
	})
}

func TestAPingThatTimesOutMarksTheServerDownAndACancelledOneDoesNot(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		var slow atomic.Bool
		n.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				if slow.Load() {
					time.Sleep(2 * time.Second)
				}
				return next(ctx, method, req)
			}
		})
		m := serve(t, n.entry)
		require.NoError(t, m.Ping(t.Context(), "s"))
		slow.Store(true)
		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, m.Ping(cancelled, "s"), context.Canceled)
		assert.Equal(t, cm.StateConnected, m.Status()[0].State)

		expiring, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		require.ErrorIs(t, m.Ping(expiring, "s"), context.DeadlineExceeded)
		assert.Equal(t, cm.StateDown, m.Status()[0].State)

		slow.Store(false)
		require.NoError(t, m.Ping(t.Context(), "s"))
		assert.Equal(t, cm.StateConnected, m.Status()[0].State)
		time.Sleep(time.Minute) // for the slow handlers
	})
}

func TestWithTimeoutReplacesCallTimeoutButNotTheDeadline(t *testing.T) {
	t.Parallel()
	const toolTime = time.Hour
	for name, c := range map[string]struct{ policy, option, deadline, want time.Duration }{
		"shorter":                 {time.Minute, time.Second, 0, time.Second},
		"longer":                  {time.Second, time.Minute, 0, time.Minute},
		"longer than the default": {0, 10 * time.Minute, 0, 10 * time.Minute},
		"with the policy off":     {-1, time.Second, 0, time.Second},
		"zero":                    {time.Second, 0, 0, time.Second},
		"negative":                {time.Second, -1, 0, toolTime},
		"earlier deadline":        {0, time.Minute, time.Second, time.Second},
		"later deadline":          {0, time.Second, time.Minute, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := ts.New("", nil)
				ts.Add(server, "slow", func(ctx context.Context, _ *mcp.CallToolRequest, _ ts.Args) (string, error) {
					select {
					case <-ctx.Done():
					case <-time.After(toolTime):
					}
					return "done", nil
				})
				m := serve(t, cm.ServerEntry{Name: "s", Server: server, Policy: cm.Policy{CallTimeout: c.policy}})
				ctx, cancel := t.Context(), func() {}
				if c.deadline > 0 {
					ctx, cancel = context.WithTimeout(ctx, c.deadline)
				}
				defer cancel()
				start := time.Now()
				err := callErr(ctx, m, "slow", ts.Args{}, cm.WithTimeout(c.option))
				assert.Equal(t, c.want, time.Since(start))
				if c.want == toolTime {
					require.NoError(t, err)
				} else {
					requireClass(t, err, cm.ErrOutcomeUnknown)
					require.ErrorIs(t, err, context.DeadlineExceeded)
				}
			})
		})
	}
}

func TestWithTimeoutCoversTheIdentityFunction(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		n.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
			<-ctx.Done()
			return cm.Identity{}, ctx.Err()
		}
		m := serve(t, n.entry)
		err := callErr(t.Context(), m, "echo", ts.Args{}, cm.WithTimeout(time.Second))
		requireClass(t, err, cm.ErrUnavailable)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.EqualValues(t, 1, m.Status()[0].Failures)
	})
}

func TestCloseEndsACallWhoseIdentityFunctionIsWaiting(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		n.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
			<-ctx.Done()
			return cm.Identity{}, ctx.Err()
		}
		m := serve(t, n.entry)
		done := aside(func() error { return callErr(t.Context(), m, "echo", ts.Args{}) })
		synctest.Wait()
		start := time.Now()
		require.NoError(t, m.Close())
		requireClass(t, <-done, cm.ErrUnavailable)
		assert.Less(t, time.Since(start), time.Second)
	})
}

func TestAnEntryWithAFunctionFieldNeverEqualsItself(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		entry    cm.ServerEntry
		connects int
	}{
		"neither":         {cm.ServerEntry{}, 1},
		"Identity":        {cm.ServerEntry{Identity: notebookIdentity}, 2},
		"ConfigureClient": {cm.ServerEntry{ConfigureClient: func(*mcp.Client) {}}, 2},
	} {
		c.entry.Name, c.entry.Server = "s", ts.New("", nil)
		m := newManager(t, cm.Options{})
		for range 2 {
			require.NoError(t, m.Register(c.entry))
			require.NoError(t, m.Ping(withNotebookToken(t.Context(), "alice/1"), "s"))
		}
		assert.EqualValues(t, c.connects, m.Status()[0].Connects, name)
	}
}

func TestAPublicResultIsCachedAndIsTheCallersOwn(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		j := n.journal
		server := ts.New("", &mcp.ServerOptions{SetCacheable: func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) {
			j.Write("answered")
			c.TTLMs, c.CacheScope = 60_000, "public"
		}})
		n.entry.Server = server
		m := serve(t, n.entry)
		readAndScribble := func(int) {
			res, err := m.ReadResource(t.Context(), "s", ts.Resource)
			if assert.NoError(t, err) {
				assert.Equal(t, "hello", res.Contents[0].Text)
				res.Contents[0].Text = "scribbled"
			}
			tools, err := m.ListTools(t.Context(), "s")
			if assert.NoError(t, err) {
				assert.Equal(t, "big", tools[0].Name)
				assert.Equal(t, map[string]any{"type": "object"}, tools[0].InputSchema)
				tools[0].Name, tools[0].InputSchema.(map[string]any)["type"] = "scribbled", "scribbled"
				slices.Reverse(tools)
			}
		}
		readAndScribble(0)
		answered := j.Count("answered")
		concurrently(4, readAndScribble)
		if n.entry.ProtocolVersion == statelessVersion { // the older protocols have no caching
			assert.Equal(t, answered, j.Count("answered"))
			time.Sleep(time.Minute)
			readAndScribble(0)
			assert.Equal(t, answered+2, j.Count("answered"))
		}
	})
}

func TestPingsInATightLoopDoNotHammerAServerThatIsDown(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		w.Script(func(v *ts.Visit) {
			if v.Method == "initialize" {
				w.j.Write("handshake")
			}
			time.Sleep(time.Millisecond)
			v.WriteHeader(http.StatusBadGateway)
		})
		m := serve(t, w.entry)
		for start := time.Now(); time.Since(start) < 2*time.Second; {
			require.Error(t, m.Ping(t.Context(), "s"))
		}
		assert.Less(t, w.j.Count("handshake"), 30)
	})
}
