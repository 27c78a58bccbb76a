package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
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

// A login is an OAuth handler whose token is the number of authorizations so far.
type login struct {
	authorize func(context.Context, *http.Request) error
	tokenErr  error
	count     atomic.Int32
}

func (l *login) TokenSource(context.Context) (oauth2.TokenSource, error) { return l, nil }

func (l *login) Token() (*oauth2.Token, error) {
	if n := l.count.Load(); n > 0 || l.tokenErr == nil {
		return &oauth2.Token{AccessToken: fmt.Sprint(n)}, nil
	}
	return nil, l.tokenErr
}

func (l *login) Authorize(ctx context.Context, req *http.Request, resp *http.Response) error {
	_ = resp.Body.Close()
	if l.authorize != nil {
		if err := l.authorize(ctx, req); err != nil {
			return err
		}
	}
	l.count.Add(1)
	return nil
}

func requireToken(site *ts.Site, j ts.Journal, token string) {
	site.Script(func(v *ts.Visit) {
		if v.Request.Header.Get("Authorization") == "Bearer "+token {
			v.Pass()
			return
		}
		j.Write("challenged %s", v.Params.Name)
		v.Header().Set("WWW-Authenticate", "Bearer")
		v.Reply(401, "text/plain", "token expired")
	})
}

func TestConcurrent401sShareOneAuthorization(t *testing.T) {
	eachProtocol(t, func(t *testing.T, w web) {
		proceed := make(chan struct{}, 1)
		oauth := &login{authorize: func(context.Context, *http.Request) error { <-proceed; return nil }}
		w.entry.OAuth = oauth
		m := serve(t, w.entry)
		requireToken(w.Site, w.j, "1")
		proceed <- struct{}{}
		requireWorks(t, m)

		requireToken(w.Site, w.j, "2")
		ctx, giveUp := context.WithCancel(t.Context())
		first := aside(func() error { return callErr(ctx, m, "record", ts.Args{}) })
		w.j.Await(t, "challenged record", 1)
		rest := aside(func() error {
			concurrently(30, func(int) { assert.NoError(t, callErr(t.Context(), m, "record", ts.Args{})) })
			return nil
		})
		w.j.Await(t, "challenged record", 31)
		giveUp()
		require.ErrorIs(t, <-first, context.Canceled)
		proceed <- struct{}{}
		require.NoError(t, <-rest)
		assert.Equal(t, [3]int{2, 30, 1}, [3]int{int(oauth.count.Load()), w.j.Count("ran"), w.j.Count("connect")})

		require.NoError(t, m.Register(w.entry))
		assert.True(t, m.IsConnected("s"), "the same handler is the same entry")
	})
}

func TestOAuthFailures(t *testing.T) {
	w := newWeb(t, "")
	denied := errors.New("the user said no")
	try := func(oauth *login) error {
		w.entry.OAuth = oauth
		return callErr(t.Context(), serve(t, w.entry), "record", ts.Args{})
	}
	requireToken(w.Site, w.j, "1")
	require.NoError(t, try(&login{tokenErr: &oauth2.RetrieveError{ErrorCode: "invalid_grant"}}))
	requireClass(t, try(&login{tokenErr: denied}), cm.ErrUnavailable, "OAuth token")

	err := try(&login{authorize: func(context.Context, *http.Request) error { return denied }})
	assert.Equal(t, 401, requireClass(t, err, cm.ErrUnavailable).HTTPStatus)
	require.ErrorIs(t, err, denied)

	useless := new(login)
	requireToken(w.Site, w.j, "never")
	requireClass(t, try(useless), cm.ErrUnavailable, "401", "token expired")
	assert.EqualValues(t, 1, useless.count.Load())
}

func TestChallengeThatAnswersAToolIsNotResent(t *testing.T) {
	const answer = `{"jsonrpc":"2.0","id":$ID,"error":{"code":1,"message":"not allowed"}}`
	for challenge, authorizations := range map[string]int32{"": 0, `Bearer error="insufficient_scope"`: 1} {
		w, oauth := newWeb(t, ""), new(login)
		w.entry.OAuth = oauth
		w.OnTool("record", func(v *ts.Visit) {
			v.Run()
			v.Header().Set("WWW-Authenticate", challenge)
			v.Reply(403, jsonType, answer)
		})
		requireClass(t, callErr(t.Context(), serve(t, w.entry), "record", ts.Args{}), nil, "not allowed")
		assert.Equal(t, 1, w.j.Count("ran"))
		assert.Equal(t, authorizations, oauth.count.Load())
	}

	w := newWeb(t, "") // a handshake runs nothing, so it is repeated
	w.entry.OAuth = new(login)
	w.Script(func(v *ts.Visit) {
		if v.Request.Header.Get("Authorization") == "Bearer 1" {
			v.Pass()
			return
		}
		v.Header().Set("WWW-Authenticate", "Bearer")
		v.Reply(401, jsonType, answer)
	})
	requireWorks(t, serve(t, w.entry))
}

func TestCloseEndsAnAuthorization(t *testing.T) {
	inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
		requireToken(w.Site, w.j, "1")
		w.entry.OAuth = &login{authorize: func(ctx context.Context, _ *http.Request) error {
			w.j.Write("authorizing")
			<-ctx.Done()
			time.Sleep(20 * time.Millisecond)
			w.j.Write("ended")
			return ctx.Err()
		}}
		m := serve(t, w.entry)
		waiting := aside(func() error { return callErr(t.Context(), m, "echo", ts.Args{}) })
		w.j.Await(t, "authorizing", 1)
		require.NoError(t, m.Close())
		assert.Equal(t, 1, w.j.Count("ended"))
		assert.ErrorIs(t, <-waiting, cm.ErrClosed)
	})
}

func TestOAuthOverSSE(t *testing.T) {
	entry, site := sseEntry(t, ts.New("", nil))
	requireToken(site, "", "1")
	entry.OAuth = new(login)
	requireWorks(t, serve(t, entry))
}

// This test plants a secret in each place that holds one, provokes each kind
// of failure, and looks for it in everything that comes out.
func TestSecretsAreInNoErrorLogOrStatus(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	var log, out logBook
	show := func(values ...any) {
		for _, v := range values {
			encoded, _ := json.Marshal(v)
			if _, isEntry := v.(cm.ServerEntry); isEntry {
				encoded = nil
			}
			fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]d %s\n", v, encoded)
			slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", v)
			out.logger().Info("", "v", v)
		}
	}
	provoke := func(entry cm.ServerEntry, tool string, afterConnecting func()) {
		entry.Policy = cm.Policy{CallTimeout: 2 * time.Second, StopTimeout: 100 * time.Millisecond, MaxMessageBytes: 1 << 16}
		m := newManager(t, cm.Options{Logger: log.logger(), OnStateChange: func(s cm.Status) { show(s) }}, entry)
		show(entry, &entry, []cm.ServerEntry{entry})
		if afterConnecting != nil {
			session, err := m.Client(t.Context(), "s")
			require.NoError(t, err)
			afterConnecting()
			_, err = session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: ts.Args{N: 1 << 17}})
			show(err)
		}
		limit := time.Duration(0)
		for range 4 { // the last may meet a backoff
			err := callErr(t.Context(), m, tool, ts.Args{N: 1 << 17}, cm.WithTimeout(limit))
			limit = 300 * time.Millisecond // one script resumes its reply until the deadline
			require.Error(t, err)
			for ; err != nil; err = errors.Unwrap(err) {
				show(err)
			}
			show(m.Status())
		}
		require.NoError(t, m.Close())
	}

	withSecrets := func(entry cm.ServerEntry) cm.ServerEntry {
		entry.URL = strings.Replace(entry.URL, "//", "//me:password-"+secret+"@", 1) + "?key=query-" + secret
		entry.Headers = map[string]string{"X-Key": "Bearer header-" + secret}
		return entry
	}
	sessionID := &mcp.ServerOptions{GetSessionID: func() string { return fmt.Sprint(secret, time.Now().UnixNano()) }}
	for _, script := range []func(*ts.Visit){
		(*ts.Visit).Drop, (*ts.Visit).Pass,
		replying(401, "text/plain", "no"), replying(404, "text/plain", "no"), replying(502, "text/html", "no"),
		replying(200, "text/html", "no"), replying(200, jsonType, "{"), replying(200, streamType, "id: 1\nretry: 1\n\n"),
		func(v *ts.Visit) {
			http.Redirect(v, v.Request, "http://127.0.0.2:1"+v.Request.RequestURI, http.StatusTemporaryRedirect)
		},
		func(v *ts.Visit) { http.Redirect(v, v.Request, "/login?"+v.Request.URL.RawQuery, http.StatusSeeOther) },
		func(v *ts.Visit) {
			http.Redirect(v, v.Request, "http://[bad"+v.Request.RequestURI, http.StatusTemporaryRedirect)
		},
	} {
		entry, site := httpEntry(t, ts.New("", sessionID), "", mcp.StreamableHTTPOptions{})
		provoke(withSecrets(entry), "big", func() { site.Script(script) })
		provoke(withSecrets(entry), "big", nil)
	}
	for _, transport := range []cm.Transport{cm.TransportHTTP, cm.TransportSSE} {
		entry, site := httpEntry(t, ts.New("", sessionID), "", mcp.StreamableHTTPOptions{})
		if transport == cm.TransportSSE {
			entry, site = sseEntry(t, ts.New("", nil))
		}
		entry = withSecrets(entry)
		provoke(entry, "big", site.Stop)

		site.Start()
		requireToken(site, "", "never")
		quoting := entry
		quoting.OAuth = &login{authorize: func(_ context.Context, req *http.Request) error { return fmt.Errorf("no metadata for %s", req.URL) }}
		provoke(quoting, "big", nil)

		entry.HTTPClient = &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("blocked %s with %s", req.URL, req.Header.Get("X-Key"))
		})}
		provoke(entry, "big", nil)
	}
	for tool, child := range map[string]ts.Child{"crash": {}, "big": {}, "echo": {FailStart: "no"}} {
		entry := childEntry(child)
		entry.Env["TOKEN"], entry.Args = "env-"+secret, []string{"--token", secret}
		provoke(entry, tool, nil)
	}
	provoke(cm.ServerEntry{Name: "s", Command: "missing", Env: map[string]string{"PATH": "/" + secret}}, "echo", nil)

	assert.Contains(t, log.String(), "level=WARN")
	assert.Contains(t, out.String(), "headers=X-Key")
	for line := range strings.Lines(log.String() + out.String()) {
		require.NotContains(t, line, secret)
	}
}
