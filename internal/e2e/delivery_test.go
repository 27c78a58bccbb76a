package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

func TestOnlyAStatusThatMeansRefusedProvesThatAToolDidNotRun(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		m := serve(t, w.entry)
		// Gateways send these when they give up waiting. Nobody has defined 477.
		for _, status := range []int{408, 424, 460, 477, 499, 524} {
			w.OnTool("record", func(v *ts.Visit) {
				v.Run()
				v.Reply(status, "text/plain", "gave up")
			})
			err := callErr(t.Context(), m, "record", ts.Args{N: int64(status)})
			assert.Equal(t, status, requireClass(t, err, cm.ErrOutcomeUnknown).HTTPStatus)
			assert.Equal(t, 1, w.j.Count(fmt.Sprint("ran ", status)))
			requireWorks(t, m)
		}
		for _, status := range []int{400, 401, 403, 405, 413, 415, 429, 431} {
			w.OnTool("record", replying(status, "text/plain", "refused"))
			requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrUnavailable, fmt.Sprint(status))
			requireWorks(t, m)
		}
	})
}

// A fixedLogin is an OAuth handler that reports success, but never gets a new token.
type fixedLogin struct{}

func (fixedLogin) TokenSource(context.Context) (oauth2.TokenSource, error) {
	return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "always the same"}), nil
}

func (fixedLogin) Authorize(_ context.Context, _ *http.Request, resp *http.Response) error {
	return resp.Body.Close()
}

func TestRefusedCallIsRepeatedOnlyWithCredentialsThatTheServerAskedFor(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		for name, test := range map[string]struct {
			status    int
			challenge string
			newToken  bool
			wantSent  int32
		}{
			"bare 403":               {403, "", true, 1},
			"bare 401":               {401, "", true, 2},
			"401 and the same token": {401, `Bearer error="invalid_token"`, false, 1},
			"403 and the same token": {403, `Bearer error="insufficient_scope", scope="pay"`, false, 1},
			"401 and a new token":    {401, `Bearer error="invalid_token"`, true, 2},
			"403 and a new token":    {403, `Bearer error="insufficient_scope", scope="pay"`, true, 2},
		} {
			var sent atomic.Int32
			w.OnTool("record", func(v *ts.Visit) {
				sent.Add(1)
				if test.challenge != "" {
					v.Header().Set("WWW-Authenticate", test.challenge)
				}
				v.Reply(test.status, "text/plain", "not for you")
			})
			if w.entry.OAuth = (fixedLogin{}); test.newToken {
				w.entry.OAuth = new(login)
			}
			err := callErr(t.Context(), serve(t, w.entry), "record", ts.Args{})
			assert.Equal(t, test.status, requireClass(t, err, cm.ErrUnavailable).HTTPStatus, name)
			assert.Equal(t, test.wantSent, sent.Load(), name)
		}
	})
}

// finalResults are complete, though they have fields that belong to a request for input.
var finalResults = []string{
	`{"content":[{"type":"text","text":"paid"}],"inputRequests":{}}`,
	`{"content":[{"type":"text","text":"paid"}],"inputRequests":null,"requestState":"done"}`,
	`{"content":[{"type":"text","text":"paid"}],"inputRequests":{},"resultType":"complete"}`,
	`{"content":[{"type":"text","text":"paid"}],"inputRequests":{"r":{"method":"roots/list","params":{}}}}`,
}

func TestToolRunsAgainOnlyIfItsResultRequiresInput(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	var result atomic.Value
	reply := func() string {
		runs.Add(1)
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":$ID,"result":%s}`, result.Load())
	}
	stateless := newWeb(t, statelessVersion)
	stateless.OnTool("pay", func(v *ts.Visit) { v.Reply(200, jsonType, reply()) })
	entries := map[string]cm.ServerEntry{statelessVersion: stateless.entry}
	for _, c := range allCarriers {
		entries[c.name] = c.entry(t, onMethod("tools/call", func(m *ts.Message) { m.Send(reply()) }))
	}
	for name, entry := range entries {
		m := serve(t, entry)
		for _, final := range finalResults {
			result.Store(final)
			got, err := call(t.Context(), m, "pay", ts.Args{})
			assert.NoError(t, err, "%s: %s", name, final)
			assert.Equal(t, "paid", got, "%s: %s", name, final)
			assert.EqualValues(t, 1, runs.Swap(0), "%s: %s", name, final)
		}
	}
}

// This test and the next make many TLS handshakes at once, which would starve
// other tests of the processor. So they are not parallel.
func TestCallersBeyondTheHTTP2StreamLimitAllSucceed(t *testing.T) {
	const callers = 200 // net/http assumes 100 streams until it hears otherwise
	w := newTLSWeb(t, ts.TLS{HTTP2: true, MaxStreams: 10})
	w.OnTool("record", func(v *ts.Visit) {
		assert.Equal(t, 2, v.Request.ProtoMajor)
		w.j.Write("ran %d", v.Params.Arguments.N)
		time.Sleep(20 * time.Millisecond) // so that the calls overlap
		v.Reply(200, jsonType, answerWith("$ID", "done"))
	})
	record := numberedCalls(t, serve(t, w.entry), w.j, time.Minute)
	concurrently(callers, func(int) { assert.NoError(t, record()) })
	assert.Equal(t, callers, w.j.Count("ran"))
}

func TestCallsPastAnHTTP2GoAwayAreSentAgain(t *testing.T) {
	w := newTLSWeb(t, ts.TLS{HTTP2: true})
	w.OnTool("record", func(v *ts.Visit) {
		w.j.Write("ran %d", v.Params.Arguments.N)
		if v.Params.Arguments.N%20 == 0 {
			v.Header().Set("Connection", "close") // net/http turns this into a GOAWAY
		}
		v.Reply(200, jsonType, answerWith("$ID", "done"))
	})
	record := numberedCalls(t, serve(t, w.entry), w.j, time.Minute)
	concurrently(8, func(int) {
		for range 20 {
			assert.NoError(t, record())
		}
	})
	assert.Equal(t, 8*20, w.j.Count("ran"))
}

func TestResumingGoesOnAtTheServersPace(t *testing.T) {
	t.Parallel()
	const pace, failures = 300 * time.Millisecond, 3
	eachAtOnce(t, map[string]func(*ts.Visit){
		"503":         replying(503, "text/plain", "restarting"),
		"dropped":     (*ts.Visit).Drop,
		"nothing new": replying(200, streamType, ": still working\n\n"),
	}, func(t *testing.T, fail func(*ts.Visit)) {
		inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
			var mu sync.Mutex
			var callID string
			var cutAt time.Time
			w.Script(func(v *ts.Visit) {
				resuming := v.Request.Header.Get("Last-Event-Id") == "1"
				if v.Method != "tools/call" && !resuming {
					v.Pass()
					return
				}
				mu.Lock()
				defer mu.Unlock()
				// net/http repeats a GET at once if a reused connection drops, so none is reused.
				v.Header().Set("Connection", "close")
				switch {
				case !resuming:
					w.j.Write("ran")
					callID, cutAt = string(v.ID), time.Now()
					v.Reply(200, streamType, fmt.Sprintf("id: 1\nretry: %d\ndata:\n\n", pace.Milliseconds()))
				case w.j.Count("failed") < failures:
					w.j.Write("failed")
					fail(v)
				default:
					assert.GreaterOrEqual(t, time.Since(cutAt), failures*pace)
					v.Reply(200, streamType, "id: 2\ndata: "+answerWith(callID, "resumed")+"\n\n")
				}
			})
			got, err := call(t.Context(), serve(t, w.entry), "record", ts.Args{})
			require.NoError(t, err)
			assert.Equal(t, "resumed", got)
			assert.Equal(t, 1, w.j.Count("ran"))
		})
	})
}

func TestResumingEndsWithTheCall(t *testing.T) {
	t.Parallel()
	w := newWeb(t, "")
	w.Script(func(v *ts.Visit) {
		if v.Params.Name == "record" || v.Request.Header.Get("Last-Event-Id") != "" {
			w.j.Write("cut")
			v.Reply(200, streamType, "id: 1\nretry: 1\ndata:\n\n")
		} else {
			v.Pass()
		}
	})
	m := serve(t, w.entry)
	ctx, pass := newDeadline()
	running := aside(func() error { return callErr(ctx, m, "record", ts.Args{}) })
	w.j.Await(t, "cut", 3)
	pass()
	requireClass(t, <-running, cm.ErrOutcomeUnknown, "deadline")
	requireWorks(t, m)
}

func TestHeaderThatAGatewayNeedsIsLearnedFromTheToolList(t *testing.T) {
	t.Parallel()
	j := ts.NewJournal(t)
	server := ts.New(j, nil)
	schema := json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)
	server.AddTool(&mcp.Tool{Name: "query", InputSchema: schema}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		j.Write("ran")
		return ts.Text(req.Extra.Header.Get("Mcp-Param-Region")), nil
	})
	entry, site := httpEntry(t, server, statelessVersion, mcp.StreamableHTTPOptions{})
	site.OnTool("query", func(v *ts.Visit) {
		if v.Request.Header.Get("Mcp-Param-Region") == "" {
			j.Write("refused")
			v.Reply(400, "text/plain", "")
		} else {
			v.Pass()
		}
	})
	m := serve(t, entry)
	for _, test := range [][2]string{{"eu", "eu"}, {"us", "us"}, {"zürich", "=?base64?esO8cmljaA==?="}} {
		got, err := cm.Call[string](t.Context(), m, "s", "query", map[string]string{"region": test[0]})
		require.NoError(t, err)
		assert.Equal(t, test[1], got)
	}
	assert.Equal(t, 3, j.Count("ran"))
	assert.LessOrEqual(t, j.Count("refused"), 1)

	// Without the argument there is no header to add, and so no reason to try again.
	before := j.Count("refused")
	requireClass(t, callErr(t.Context(), m, "query", ts.Args{}), cm.ErrUnavailable, "400")
	assert.Equal(t, before+1, j.Count("refused"))
}

func TestResultThatIsNotPublicIsNeverServedFromACache(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		for _, scope := range []string{`,"cacheScope":"private"`, ``} {
			w.Script(func(v *ts.Visit) {
				user := v.Request.Header.Get("Authorization")
				data, ok := map[string]string{
					"resources/read": `"contents":[{"uri":"test://greeting","text":%q}]`,
					"tools/list":     `"tools":[{"name":"t","description":%q,"inputSchema":{"type":"object"}}]`,
				}[v.Method]
				if ok {
					v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"result":{"ttlMs":60000`+scope+`,`+fmt.Sprintf(data, user)+`}}`)
				} else {
					v.Pass()
				}
			})
			oauth := new(login)
			w.entry.OAuth = oauth
			m := serve(t, w.entry)
			for user := range 2 {
				oauth.count.Store(int32(user))
				resource, err := m.ReadResource(t.Context(), "s", ts.Resource)
				require.NoError(t, err)
				assert.Equal(t, fmt.Sprint("Bearer ", user), resource.Contents[0].Text)
				tools, err := m.ListTools(t.Context(), "s")
				require.NoError(t, err)
				assert.Equal(t, fmt.Sprint("Bearer ", user), tools[0].Description)
			}
		}
	})
}

func TestEditingACacheableResultReachesNoOtherCaller(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		w.Script(func(v *ts.Visit) {
			data, ok := map[string]string{
				"resources/read": `"contents":[{"uri":"test://greeting","blob":"AQID"}]`,
				"tools/list":     `"tools":[{"name":"t","annotations":{"title":"mine"},"inputSchema":{"type":"object","properties":{}}}]`,
			}[v.Method]
			if ok {
				v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"result":{"ttlMs":60000,"cacheScope":"public",`+data+`}}`)
			} else {
				v.Pass()
			}
		})
		m := serve(t, w.entry)
		readAndEdit := func(int) {
			if tools, err := m.ListTools(t.Context(), "s"); assert.NoError(t, err) {
				properties := tools[0].InputSchema.(map[string]any)["properties"].(map[string]any)
				assert.Empty(t, properties)
				assert.Equal(t, "mine", tools[0].Annotations.Title)
				properties["edited"], tools[0].Annotations.Title = true, "edited"
			}
			if resource, err := m.ReadResource(t.Context(), "s", ts.Resource); assert.NoError(t, err) {
				assert.Equal(t, []byte{1, 2, 3}, resource.Contents[0].Blob)
				clear(resource.Contents[0].Blob)
			}
		}
		readAndEdit(0)
		concurrently(8, readAndEdit)
	})
}
