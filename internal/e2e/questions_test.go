package e2e

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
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

// These tests are about what a call causes: whose it is, and how long it may take.

type elicitationHandler = func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error)

func answering(entry cm.ServerEntry, handler elicitationHandler) cm.ServerEntry {
	entry.ClientOptions = &mcp.ClientOptions{ElicitationHandler: handler}
	return entry
}

func nameIs(name any) *mcp.ElicitResult {
	return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": fmt.Sprint(name)}}
}

// answerAfter is a person who takes that long.
func answerAfter(d time.Duration) elicitationHandler {
	return func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		select {
		case <-time.After(d):
			return nameIs("Ada"), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// callerOf returns the user whose context ctx is, or "nobody".
func callerOf(ctx context.Context) string {
	if token, ok := ctx.Value(notebookTokenKey{}).(string); ok {
		return notebookUserOf(token)
	}
	return "nobody"
}

func answerWithCaller(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	return nameIs(callerOf(ctx)), nil
}

// recordAfterAsking calls a tool that asks the question n.
func recordAfterAsking(ctx context.Context, m *cm.Manager, n int, opts ...cm.CallOption) error {
	return callErr(ctx, m, "record", ts.Args{N: int64(n), Text: "ask"}, opts...)
}

// addAskApart adds a tool that asks after N seconds, on the shared stream, and never withdraws the question.
func addAskApart(server *mcp.Server) *mcp.Server {
	ts.Add(server, "ask-apart", func(_ context.Context, req *mcp.CallToolRequest, a ts.Args) (string, error) {
		time.Sleep(time.Duration(a.N) * time.Second)
		res, err := req.Session.Elicit(context.Background(), ts.Question("who?").Form())
		if err != nil {
			return "", err
		}
		return fmt.Sprint(res.Content["name"]), nil
	})
	return server
}

// acceptOnly makes the site refuse every token but the one in the result, which is "ann/1" at first.
func (w fakeWeb) acceptOnly() *atomic.Value {
	var valid atomic.Value
	valid.Store("ann/1")
	w.Script(func(v *ts.Visit) {
		if bearerTokenOf(v.Request) == valid.Load() {
			v.Pass()
		} else {
			refuseBadToken(v, http.StatusUnauthorized)
		}
	})
	return &valid
}

func TestAnswerAndCancellationCarryTheCallsToken(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		addAskApart(w.server)
		valid := w.acceptOnly()
		w.entry = answering(w.entry, answerAfter(time.Second))
		m := w.serveUsers(t)
		rotate := func(token string) context.Context {
			valid.Store(token)
			return withNotebookToken(t.Context(), token)
		}
		require.NoError(t, echoWithin(rotate("ann/1"), m, time.Second))
		require.NoError(t, recordAfterAsking(rotate("ann/2"), m, 1))
		if w.entry.ProtocolVersion == initializeVersion {
			require.NoError(t, callErr(rotate("ann/3"), m, "ask-apart", ts.Args{}))
		}
		require.Error(t, callErr(rotate("ann/4"), m, "block", ts.Args{}, cm.WithTimeout(time.Second)))
		time.Sleep(time.Second)
		assert.Equal(t, 1, w.j.Count("cancelled"))
	})
}

func TestAnswerThatOutlivesItsTokenGoesWithANewerOne(t *testing.T) {
	t.Parallel()
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		valid := w.acceptOnly()
		w.entry = answering(w.entry, answerAfter(time.Minute))
		m := w.serveUsers(t)
		asked := aside(func() error { return recordAfterAsking(withNotebookToken(t.Context(), "ann/1"), m, 1) })
		time.Sleep(time.Second)
		valid.Store("ann/2")
		require.NoError(t, echoWithin(withNotebookToken(t.Context(), "ann/2"), m, time.Second))
		require.Error(t, echoWithin(withNotebookToken(t.Context(), "ann/forged"), m, time.Second))
		assert.NoError(t, <-asked)
	})
}

func TestServersPingIsAnsweredWithANewerTokenHoweverTheOldOneIsRefused(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusInternalServerError} {
		inFakeTime(t, initializeVersion, &mcp.ServerOptions{KeepAlive: 10 * time.Second}, func(t *testing.T, w fakeWeb) {
			w.entry = listening(w.entry, w.j)
			m := w.serveUsers(t)
			running := startBlocked(withNotebookToken(t.Context(), "ann/1"), t, m, w.j)
			w.Script(func(v *ts.Visit) {
				if bearerTokenOf(v.Request) == "ann/2" {
					v.Pass()
				} else {
					v.WriteHeader(status)
				}
			})
			require.NoError(t, echoWithin(withNotebookToken(t.Context(), "ann/2"), m, time.Second))
			time.Sleep(30 * time.Second)
			w.j.Write("release")
			require.NoError(t, <-running, "HTTP %d", status)
			require.NoError(t, echoWithin(withNotebookToken(t.Context(), "ann/2"), m, time.Second))
			assert.Equal(t, 1, w.j.Count("connect"), "HTTP %d", status)
		})
	}
}

func TestAnswerGetsThroughABriefOutage(t *testing.T) {
	t.Parallel()
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		start := time.Now()
		w.Script(func(v *ts.Visit) {
			if since := time.Since(start); since > time.Second && since < 5*time.Second {
				v.Reply(http.StatusBadGateway, "text/plain", "")
			} else {
				v.Pass()
			}
		})
		assert.NoError(t, recordAfterAsking(t.Context(), serve(t, answering(w.entry, answerAfter(2*time.Second))), 1))
	})
}

func TestUnansweredQuestionsEndWithTheirCalls(t *testing.T) {
	t.Parallel()
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		const calls = 70 // more than a server may have open with the client
		addAskApart(w.server)
		var ended atomic.Int32
		m := serve(t, answering(w.entry, func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if ended.Load() < calls {
				<-ctx.Done()
				ended.Add(1)
			}
			return nameIs("Ada"), ctx.Err()
		}))
		for n := range calls {
			err := callErr(t.Context(), m, "ask-apart", ts.Args{}, cm.WithTimeout(time.Second))
			requireClass(t, err, cm.ErrOutcomeUnknown, "handler had not answered")
			synctest.Wait()
			require.EqualValues(t, n+1, ended.Load())
		}
		assert.NoError(t, callErr(t.Context(), m, "ask-apart", ts.Args{}))
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

func TestQuestionOfNoCallEndsAfterTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := ts.New(ts.NewJournal(t), nil)
		m := serve(t, answering(cm.ServerEntry{Name: "s", Server: server, Policy: cm.Policy{IdleTimeout: -1}}, answerAfter(time.Hour)))
		requireWorks(t, m)
		start := time.Now()
		for session := range server.Sessions() {
			_, err := session.Elicit(t.Context(), ts.Question("who?").Form())
			require.Error(t, err)
		}
		assert.Equal(t, 10*time.Minute, time.Since(start))
	})
}

func TestHandlerIsToldWhoseQuestionItHas(t *testing.T) {
	eachWay(t, allWays, func(t *testing.T, entry cm.ServerEntry, _ ts.Journal) {
		const users = 4
		entry = answering(entry, func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			assert.Equal(t, "user"+req.Params.Message, callerOf(ctx))
			return nameIs("Ada"), nil
		})
		shared := serve(t, entry)
		for n := range users { // one at a time, so no Identity is needed
			require.NoError(t, recordAfterAsking(asUser(t, n), shared, n))
		}
		entry.Identity = notebookIdentity
		apart := serve(t, entry)
		concurrently(5*users, func(i int) { assert.NoError(t, recordAfterAsking(asUser(t, i%users), apart, i%users)) })
	})
}

func TestQuestionOnASharedStreamIsNeverGuessedAt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heard := make(chan string, 10)
		entry := cm.ServerEntry{Name: "s", Server: addAskApart(ts.New(ts.NewJournal(t), nil))}
		m := serve(t, answering(entry, func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			heard <- callerOf(ctx)
			return answerWithCaller(ctx, req)
		}))
		askAfter := func(user int, seconds int64, limit time.Duration) error {
			return callErr(asUser(t, user), m, "ask-apart", ts.Args{N: seconds}, cm.WithTimeout(limit))
		}

		concurrently(2, func(n int) { assert.NoError(t, askAfter(n, int64(n+1), 0)) })
		assert.Equal(t, []string{"nobody", "user1"}, []string{<-heard, <-heard}, "two calls were running, and then one")

		require.Error(t, askAfter(0, 5, time.Second))
		require.NoError(t, askAfter(1, 10, 0))
		assert.Equal(t, []string{"nobody", "nobody"}, []string{<-heard, <-heard}, "the first came from the call that was given up")

		time.Sleep(10 * time.Minute)
		require.NoError(t, askAfter(1, 0, 0))
		assert.Equal(t, "user1", <-heard)
	})
}

func TestDefaultTimeoutDoesNotCountAPersonsTime(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		ts.Add(w.server, "ask-and-hang", func(ctx context.Context, req *mcp.CallToolRequest, _ ts.Args) (string, error) {
			if ts.AnswerIn(req) == nil {
				time.Sleep(20 * time.Second)
				return "", ts.Question("who?")
			}
			<-ctx.Done()
			return "", nil
		})
		m := serve(t, answering(w.entry, answerAfter(90*time.Second)))
		require.NoError(t, recordAfterAsking(t.Context(), m, 1))

		requireClass(t, recordAfterAsking(t.Context(), m, 2, cm.WithTimeout(time.Minute)), cm.ErrOutcomeUnknown, "WithTimeout", "handler had not answered")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		requireClass(t, recordAfterAsking(ctx, m, 3), cm.ErrOutcomeUnknown, "handler had not answered")

		start := time.Now()
		err := callErr(t.Context(), m, "ask-and-hang", ts.Args{})
		requireClass(t, err, cm.ErrOutcomeUnknown, "CallTimeout")
		assert.NotContains(t, err.Error(), "handler")
		assert.Equal(t, 150*time.Second, time.Since(start))
	})
}

func TestCallersKeysForTheClientAndProtocolAreDropped(t *testing.T) {
	eachWay(t, []way{viaHTTP, viaStateless, viaMemory, viaMemory.stateless()}, func(t *testing.T, entry cm.ServerEntry, _ ts.Journal) {
		m := serve(t, entry)
		meta := mcp.Meta{
			mcp.MetaKeyProtocolVersion: "2099-01-01", mcp.MetaKeyClientInfo: map[string]any{"name": "upstream"},
			mcp.MetaKeyClientCapabilities: map[string]any{"upstream": true}, mcp.MetaKeyLogLevel: "error", "own": "kept", //nolint:staticcheck // logging still works
		}
		managed, err := call(t.Context(), m, "params", ts.Args{}, cm.WithMeta(meta))
		require.NoError(t, err)
		session, err := m.Client(t.Context(), "s")
		require.NoError(t, err)
		res, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "params", Arguments: ts.Args{}, Meta: meta})
		require.NoError(t, err)
		assert.JSONEq(t, managed, res.Content[0].(*mcp.TextContent).Text)
		assert.NotRegexp(t, "2099|upstream", managed)
		assert.Regexp(t, `logLevel":"error".*"own":"kept"`, managed)
		assert.Len(t, meta, 5, "the caller's map was changed")
	})
}

func TestCompleteTakesAStatelessCallersParams(t *testing.T) {
	t.Parallel()
	info := &mcp.Implementation{Name: "test"}
	neighbour, _ := httpEntry(t, mcp.NewServer(info, &mcp.ServerOptions{
		CompletionHandler: func(context.Context, *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
			return &mcp.CompleteResult{Completion: mcp.CompletionResultDetails{Values: []string{"Ada"}}}, nil
		},
	}), initializeVersion, mcp.StreamableHTTPOptions{})
	neighbours := serve(t, neighbour)
	m := serve(t, cm.ServerEntry{Name: "s", ProtocolVersion: statelessVersion, Server: mcp.NewServer(info, &mcp.ServerOptions{
		CompletionHandler: func(ctx context.Context, req *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
			return neighbours.Complete(ctx, "s", req.Params)
		},
	})})
	res, err := m.Complete(t.Context(), "s", &mcp.CompleteParams{
		Ref: &mcp.CompleteReference{Type: "ref/prompt", Name: "greet"}, Argument: mcp.CompleteParamsArgument{Name: "name"},
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"Ada"}, res.Completion.Values)
}

func TestDeclaredCapabilityChoosesTheProtocolAsItsHandlerDoes(t *testing.T) {
	t.Parallel()
	entry, _ := httpEntry(t, ts.New(ts.NewJournal(t), nil), "", mcp.StreamableHTTPOptions{Stateless: true})
	entry.ClientOptions = &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{RootsV2: new(mcp.RootCapabilities)}} //nolint:staticcheck // still works
	session, err := serve(t, entry).Client(t.Context(), "s")
	require.NoError(t, err)
	assert.Equal(t, statelessVersion, session.InitializeResult().ProtocolVersion)
}

// A check and the later rounds of a slow call make new requests with an old token.
func TestLaterRequestsOfAnOldCallDoNotBringItsTokenBack(t *testing.T) {
	t.Parallel()
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		var last atomic.Value
		stallUntil := time.Now().Add(3 * time.Second)
		w.Script(func(v *ts.Visit) {
			last.Store(bearerTokenOf(v.Request))
			if v.Method == "ping" || v.Method == "tools/list" || v.Params.Name == "echo" {
				time.Sleep(time.Until(stallUntil))
			}
			v.Pass()
		})
		m := w.serveUsers(t)
		require.Error(t, echoWithin(withNotebookToken(t.Context(), "ann/1"), m, 100*time.Millisecond))
		time.Sleep(100 * time.Millisecond)
		require.NoError(t, echoWithin(withNotebookToken(t.Context(), "ann/2"), m, time.Minute))
		time.Sleep(time.Minute)
		require.NoError(t, m.Close())
		assert.Equal(t, "ann/2", last.Load(), "the token of the request that ends the session")
	})
}

func TestQuestionsOfOtherCallsKeepACallWaitingForTenMinutesInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := addAskApart(ts.New(ts.NewJournal(t), nil))
		ts.Add(server, "hang", func(ctx context.Context, _ *mcp.CallToolRequest, _ ts.Args) (string, error) {
			<-ctx.Done()
			return "", nil
		})
		m := serve(t, answering(inMemory(server, initializeVersion), answerAfter(4*time.Minute)))
		hangsFor := func() time.Duration {
			start := time.Now()
			requireClass(t, callErr(t.Context(), m, "hang", ts.Args{}), cm.ErrOutcomeUnknown, "CallTimeout")
			return time.Since(start)
		}
		asking := aside(func() error {
			for range 5 {
				if err := callErr(t.Context(), m, "ask-apart", ts.Args{N: 1}); err != nil {
					return err
				}
			}
			return nil
		})
		assert.Equal(t, 11*time.Minute, hangsFor())
		assert.Equal(t, time.Minute, hangsFor(), "the open question is older than this call")
		require.NoError(t, <-asking)
	})
}

func TestEachOfACallsOwnQuestionsStopsItsClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := ts.New(ts.NewJournal(t), nil)
		ts.Add(server, "interview", func(ctx context.Context, req *mcp.CallToolRequest, _ ts.Args) (_ string, err error) {
			for n := 0; n < 3 && err == nil; n++ {
				_, err = req.Session.Elicit(ctx, ts.Question("who?").Form())
			}
			return "", err
		})
		m := serve(t, answering(inMemory(server, initializeVersion), answerAfter(9*time.Minute)))
		require.NoError(t, callErr(t.Context(), m, "interview", ts.Args{}))
	})
}

func TestWaitingQuestionsCostTheSameEachHoweverManyThereAre(t *testing.T) {
	bytesForEach := func(calls int) (bytes float64) {
		synctest.Test(t, func(t *testing.T) {
			entry := inMemory(addAskApart(ts.New("", nil)), initializeVersion)
			m := serve(t, answering(entry, answerAfter(time.Minute)))
			requireWorks(t, m)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			concurrently(calls, func(int) { assert.NoError(t, callErr(t.Context(), m, "ask-apart", ts.Args{N: 1})) })
			runtime.ReadMemStats(&after)
			bytes = float64(after.TotalAlloc-before.TotalAlloc) / float64(calls)
		})
		return bytes
	}
	assert.Less(t, bytesForEach(1500), 1.5*bytesForEach(150))
}

func TestCallThatAGatewayHasAnsweredMayStillAsk(t *testing.T) {
	for code, heardBy := range map[int64]string{-32603: "nobody", -32001: "nobody", -32602: "user1", -32601: "user1"} {
		inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
			addAskApart(w.server)
			m := serve(t, answering(w.entry, answerWithCaller))
			requireClass(t, callErr(asUser(t, 0), m, "rpc-error", ts.Args{N: code}), nil)
			got, err := call(asUser(t, 1), m, "ask-apart", ts.Args{})
			require.NoError(t, err)
			assert.Equal(t, heardBy, got, "after the error %d", code)
		})
	}
}

func TestErrorOfAServerInMemoryEndsItsCall(t *testing.T) {
	m := serve(t, answering(inMemory(addAskApart(ts.New("", nil)), initializeVersion), answerWithCaller))
	requireClass(t, callErr(asUser(t, 0), m, "rpc-error", ts.Args{N: -32603}), nil)
	got, err := call(asUser(t, 1), m, "ask-apart", ts.Args{})
	require.NoError(t, err)
	assert.Equal(t, "user1", got)
}

// rotatingToken makes the site accept one token, and the entry look it up. It changes after a second.
func (w *fakeWeb) rotatingToken() {
	valid := w.acceptOnly()
	time.AfterFunc(time.Second, func() { valid.Store("ann/2") })
	w.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
		return notebookIdentity(withNotebookToken(ctx, callerOf(ctx)+strings.TrimPrefix(valid.Load().(string), "ann")))
	}
}

func TestAnswerHasTheTokenThatRotatedWhileThePersonThought(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		w.rotatingToken()
		require.NoError(t, recordAfterAsking(withNotebookToken(t.Context(), "ann/"), w.serveAsked(t), 1))
	})
}

func TestCancellationHasTheTokenThatRotatedDuringTheCall(t *testing.T) {
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		w.rotatingToken()
		require.Error(t, callErr(withNotebookToken(t.Context(), "ann/"), serve(t, w.entry), "block", ts.Args{}, cm.WithTimeout(2*time.Second)))
		time.Sleep(time.Second)
		assert.Equal(t, 1, w.j.Count("cancelled"))
	})
}

func TestCutReplyIsResumedWithTheTokenThatRotatedDuringTheCall(t *testing.T) {
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		w.rotatingToken()
		var id atomic.Value
		w.Script(func(v *ts.Visit) {
			switch {
			case v.Method == "tools/call":
				id.Store(string(v.ID))
				v.Reply(200, streamType, "id: 1\nretry: 2000\ndata:\n\n")
			case v.Request.Header.Get("Last-Event-ID") == "":
				v.Pass()
			case bearerTokenOf(v.Request) != "ann/2":
				v.WriteHeader(http.StatusUnauthorized)
			default:
				v.Reply(200, streamType, "data: "+answerWith(id.Load().(string), "done")+"\n\n")
			}
		})
		require.NoError(t, callErr(withNotebookToken(t.Context(), "ann/"), serve(t, w.entry), "any", ts.Args{}))
	})
}
