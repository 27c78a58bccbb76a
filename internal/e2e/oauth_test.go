package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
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

// refuseOldToken answers a tool call with 401, until it has the token of one authorization.
func refuseOldToken(w web, challenge, contentType, body string) {
	w.OnTool("record", func(v *ts.Visit) {
		if v.Request.Header.Get("Authorization") == "Bearer 1" {
			v.Pass()
			return
		}
		v.Header().Set("WWW-Authenticate", challenge)
		v.Reply(401, contentType, body)
	})
}

func TestEvery401RenewsTheToken(t *testing.T) {
	const answer = `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32001,"message":"token expired"}}`
	type refusal struct {
		contentType, body string
		mayHaveRun        bool
	}
	eachAtOnce(t, map[string]refusal{
		"bare":                     {"", "", false},
		"plain JSON":               {jsonType, `{"error":"invalid_token"}`, false},
		"an error for no request":  {jsonType, strings.Replace(answer, "$ID", "null", 1), false},
		"an error for another one": {jsonType, strings.Replace(answer, "$ID", `"server-error"`, 1), false},
		"an answer":                {jsonType, answer, true},
		"an answer in a stream":    {streamType, "data: " + answer + "\n\n", true},
	}, func(t *testing.T, r refusal) {
		for _, challenge := range []string{"", "Bearer"} {
			for _, opts := range [][]cm.CallOption{nil, {cm.Idempotent()}} {
				w, oauth := newWeb(t, ""), new(login)
				w.entry.OAuth = oauth
				refuseOldToken(w, challenge, r.contentType, r.body)
				m := serve(t, w.entry)

				err := callErr(t.Context(), m, "record", ts.Args{}, opts...)
				if r.mayHaveRun && opts == nil {
					requireClass(t, err, nil, "token expired")
					require.Zero(t, w.j.Count("ran"))
					err = callErr(t.Context(), m, "record", ts.Args{})
				}
				require.NoError(t, err)
				assert.Equal(t, [2]int{1, 1}, [2]int{w.j.Count("ran"), int(oauth.count.Load())})
			}
		}
	})
}

func TestResumingACallRenewsTheToken(t *testing.T) {
	w := newWeb(t, "")
	w.entry.OAuth = new(login)
	var id atomic.Value
	w.Script(func(v *ts.Visit) {
		switch {
		case v.Method == "tools/call":
			w.j.Write("ran")
			id.Store(string(v.ID))
			v.Reply(200, streamType, "id: 1\nretry: 1\ndata:\n\n")
		case v.Request.Header.Get("Last-Event-ID") == "":
			v.Pass()
		case v.Request.Header.Get("Authorization") != "Bearer 1":
			v.Reply(401, "", "")
		default:
			v.Reply(200, streamType, fmt.Sprintf("data: {\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":{\"content\":[]}}\n\n", id.Load()))
		}
	})
	_, err := serve(t, w.entry).CallTool(t.Context(), "s", "any", nil)
	require.NoError(t, err)
	assert.Equal(t, 1, w.j.Count("ran"))
}

func TestBackgroundRequestStopsAskingForALogin(t *testing.T) {
	t.Parallel()
	for name, outcome := range map[string]error{"declined": errors.New("the user said no"), "of no use": nil} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
				var prompts atomic.Int32
				w.entry.OAuth = &login{authorize: func(context.Context, *http.Request) error { prompts.Add(1); return outcome }}
				w.entry.ClientOptions = &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {}}
				w.Script(func(v *ts.Visit) {
					if v.Method != "subscriptions/listen" && v.Params.Name != "record" {
						v.Pass()
						return
					}
					v.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="listen"`)
					v.Reply(403, "", "")
				})
				m := serve(t, w.entry)
				requireWorks(t, m)
				time.Sleep(time.Hour)
				requireWorks(t, m)
				assert.EqualValues(t, 1, prompts.Load())

				requireClass(t, callErr(t.Context(), m, "record", ts.Args{}), cm.ErrUnavailable, "403")
				time.Sleep(time.Hour)
				assert.EqualValues(t, 2, prompts.Load(), "a call may ask again")
			})
		})
	}
}

// A stepUp is an OAuth handler whose token lists the scopes that it was challenged for.
type stepUp struct {
	mu     sync.Mutex
	scopes []string
}

func (s *stepUp) TokenSource(context.Context) (oauth2.TokenSource, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "may " + strings.Join(s.scopes, " ")}), nil
}

func (s *stepUp) Authorize(_ context.Context, _ *http.Request, resp *http.Response) error {
	time.Sleep(10 * time.Second) // for the person
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scopes = append(s.scopes, regexp.MustCompile(` scope="(.*)"`).FindStringSubmatch(resp.Header.Get("WWW-Authenticate"))[1])
	return resp.Body.Close()
}

func TestCallsThatNeedDifferentScopesEachGetTheirs(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		oauth := new(stepUp)
		w.entry.OAuth = oauth
		w.OnTool("record", func(v *ts.Visit) {
			for scope := range strings.FieldsSeq(v.Params.Arguments.Text) {
				if !slices.Contains(strings.Fields(v.Request.Header.Get("Authorization")), scope) {
					v.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer error="insufficient_scope", scope=%q`, scope))
					v.Reply(403, "", "")
					return
				}
			}
			v.Pass()
		})
		m := serve(t, w.entry)
		needs := []string{"read", "write", "delete", "read admin"}
		concurrently(20, func(i int) { assert.NoError(t, callErr(t.Context(), m, "record", ts.Args{Text: needs[i%4]})) })
		assert.ElementsMatch(t, []string{"read", "write", "delete", "admin"}, oauth.scopes)
		assert.Equal(t, 20, w.j.Count("ran"))
	})
}

func TestLoginGetsTheWholeConnectTimeout(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		var prompts atomic.Int32
		w.entry.OAuth = &login{authorize: func(ctx context.Context, _ *http.Request) error {
			prompts.Add(1)
			time.Sleep(55 * time.Second)
			return ctx.Err()
		}}
		requireToken(w.Site, "", "1")
		requireWorks(t, serve(t, w.entry))
		assert.EqualValues(t, 1, prompts.Load())
	})
}
