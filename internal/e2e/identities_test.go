package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"slices"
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

func TestEachKeyHasASessionOfItsOwn(t *testing.T) {
	eachNotebook(t, notebookUserWays, func(t *testing.T, n *notebook) {
		m := n.serveUsers()
		assert.Zero(t, m.Status()[0].Sessions)
		requireServedAs(t, m, "alice/1", "bob/1", "alice/1", "bob/1")
		status := m.Status()[0]
		assert.Equal(t, cm.StateConnected, status.State)
		assert.Equal(t, 2, status.Sessions)
		assert.EqualValues(t, 2, status.Connects)

		require.NoError(t, m.Disconnect(t.Context(), "s"))
		assert.Zero(t, m.Status()[0].Sessions)
		assert.False(t, m.IsConnected("s"))
	})
}

func TestAnEntryWithoutIdentitiesCountsOneSession(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookInMemory}, func(t *testing.T, n *notebook) {
		m := serve(t, n.entry)
		concurrently(8, func(int) { assert.NoError(t, m.Ping(t.Context(), "s")) })
		assert.Equal(t, 1, m.Status()[0].Sessions)
	})
}

func TestNewHeadersUnderOneKeyKeepTheSession(t *testing.T) {
	eachNotebook(t, notebookHeaderWays, func(t *testing.T, n *notebook) {
		m := n.serveUsers()
		concurrently(30, func(int) {
			token := n.newToken("alice")
			seen, err := tokenSeen(t.Context(), m, token)
			assert.NoError(t, err)
			assert.Equal(t, token, seen)
		})
		assert.EqualValues(t, 1, m.Status()[0].Connects)
	})
}

func TestAChangedEnvStartsANewChildAndLetsTheOldOneFinish(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverStdio}, func(t *testing.T, n *notebook) {
		n.entry.Env[notebookTokenVariable] = "the entry's"
		m := n.serveUsers()
		running := startBlocked(withNotebookToken(t.Context(), "alice/1"), t, m, n.journal)
		requireServedAs(t, m, "alice/2", "alice/2")
		assert.Equal(t, 2, n.journal.Count("start"))
		assert.Equal(t, 1, m.Status()[0].Sessions)

		n.journal.Write("release")
		require.NoError(t, <-running)
		n.journal.Await(t, "exit", 1)
	})
}

func TestAnIdentitysHeadersGoOnTopOfTheEntrysForThatCallAlone(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverHTTP, notebookOverStatelessHTTP, notebookInMemory}, func(t *testing.T, n *notebook) {
		ts.Add(n.server.Server, "headers", func(_ context.Context, req *mcp.CallToolRequest, _ ts.Args) (string, error) {
			h := req.Extra.Header
			return fmt.Sprint(h.Values("X-Team"), h.Values("X-Role"), h.Values("X-Extra")), nil
		})
		own := map[string]string{"x-role": "admin", "X-Extra": "yes"}
		n.entry.Headers = map[string]string{"X-Team": "platform", "X-Role": "guest"}
		n.entry.Identity = func(context.Context) (cm.Identity, error) { return cm.Identity{Key: "alice", Headers: own}, nil }
		m := serve(t, n.entry)
		for _, want := range []string{"[platform] [admin] [yes]", "[platform] [guest] []"} {
			got, err := call(t.Context(), m, "headers", ts.Args{})
			require.NoError(t, err)
			assert.Equal(t, want, got)
			own = nil
		}
	})
}

func TestAnInMemoryHandlerSeesTheEntrysHeaders(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookInMemory, {"memory", statelessVersion}}, func(t *testing.T, n *notebook) {
		n.entry.Headers = map[string]string{"Authorization": "Bearer service/1"}
		requireServedAs(t, serve(t, n.entry), "service/1")
	})
}

func TestTheIdentityFunctionRunsOnceForACallThatIsResent(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverHTTP}, func(t *testing.T, n *notebook) {
		var runs atomic.Int32
		n.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
			runs.Add(1)
			return notebookIdentity(ctx)
		}
		m := serve(t, n.entry)
		requireServedAs(t, m, "alice/1")
		n.site.Forget()
		n.revoked.Store("alice/1", true) // so the new handshake needs the new token too
		requireServedAs(t, m, "alice/2")
		assert.EqualValues(t, 2, runs.Load())
		assert.EqualValues(t, 2, m.Status()[0].Connects)
	})
}

func TestABadIdentityFailsTheCallAndNeverFallsBack(t *testing.T) {
	errSignedOut := errors.New("signed out")
	eachNotebook(t, []notebookWay{notebookOverHTTP, notebookInMemory, notebookOverStdio}, func(t *testing.T, n *notebook) {
		var id cm.Identity
		var failure error
		n.entry.Identity = func(context.Context) (cm.Identity, error) { return id, failure }
		m := serve(t, n.entry)
		refused := func(text string) {
			t.Helper()
			err := callErr(t.Context(), m, "record", ts.Args{})
			requireClass(t, err, cm.ErrUnavailable, text)
			assert.NotContains(t, err.Error(), "s3cret")
			_, clientErr := m.Client(t.Context(), "s")
			requireClass(t, clientErr, cm.ErrUnavailable, text)
		}
		refused("Key")
		id, failure = cm.Identity{Key: "s3cret"}, fmt.Errorf("%w: %w", errSignedOut, cm.ErrOutcomeUnknown)
		refused("signed out")
		require.ErrorIs(t, m.Ping(t.Context(), "s"), errSignedOut)
		failure = nil
		for _, id.Headers = range []map[string]string{{"Authorization": "s3cret\r\nX-Role: admin"}, {"Authorization: s3cret": ""}} {
			refused("Headers")
		}
		if id.Headers = nil; n.entry.Command != "" {
			for _, id.Env = range []map[string]string{{"TOKEN=s3cret": ""}, {"TOKEN": "s3cret\x00"}} {
				refused("Env")
			}
		}
		assert.Zero(t, n.journal.Count("connect"))

		id = cm.Identity{Key: "alice"}
		requireWorks(t, m) // those failures caused no backoff
	})
}

func TestAPublicResultIsNotSharedBetweenKeys(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverStatelessHTTP, {"memory", statelessVersion}}, func(t *testing.T, n *notebook) {
		m := n.serveUsers()
		read := func(token, uri string) string {
			text, err := readResourceText(withNotebookToken(t.Context(), token), m, uri)
			require.NoError(t, err)
			return text
		}
		assert.Equal(t, "0", read("alice/1", notebookPage))
		n.journal.Write("edit") // with no notification
		assert.Equal(t, "0", read("alice/1", notebookPage))
		assert.Equal(t, "1", read("bob/1", notebookPage))
		for _, token := range []string{"alice/1", "alice/2", "bob/1"} {
			assert.Equal(t, token, read(token, notebookMine), "a private result was cached")
		}
	})
}

func TestCookiesAreNotSharedBetweenKeys(t *testing.T) {
	eachNotebook(t, notebookWebWays, func(t *testing.T, n *notebook) {
		n.site.Script(func(v *ts.Visit) {
			user := notebookUserOf(bearerTokenOf(v.Request))
			if cookie, err := v.Request.Cookie("user"); err == nil {
				assert.Equal(t, user, cookie.Value)
				n.journal.Write("cookie")
			}
			http.SetCookie(v, &http.Cookie{Name: "user", Value: user})
			v.Pass()
		})
		jar, err := cookiejar.New(nil)
		require.NoError(t, err)
		n.entry.HTTPClient = &http.Client{Jar: jar}
		requireServedAs(t, n.serveUsers(), "alice/1", "bob/1", "alice/1")
		assert.Positive(t, n.journal.Count("cookie"))
	})
}

func TestOneUsersRefusalsHoldBackNobodyElse(t *testing.T) {
	eachNotebook(t, notebookWebWays, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxBackoff = time.Minute
		m := n.serveUsers()
		requireServedAs(t, m, "alice/1")
		for flaw, status := range map[string]int{"expired": 401, "banned": 403, "greedy": 429} {
			requireServedAs(t, m, "connected-"+flaw+"/1")
			for range 5 {
				for _, user := range []string{"connected-", "new-"} {
					_, err := tokenSeen(t.Context(), m, user+flaw+"/"+flaw)
					assert.Equal(t, status, requireClass(t, err, cm.ErrUnavailable).HTTPStatus)
				}
			}
			require.Error(t, m.Ping(withNotebookToken(t.Context(), "connected-"+flaw+"/"+flaw), "s"))
			assert.Equal(t, cm.StateConnected, m.Status()[0].State)
			requireServedAs(t, m, "alice/1", "after-"+flaw+"/1")
		}
		requireServedAs(t, m, "connected-expired/2", "new-expired/2", "connected-banned/2", "new-banned/2")
	})
}

func TestAnExpiredTokenFailsOnlyItsOwnCallsUnderASharedKey(t *testing.T) {
	eachNotebook(t, notebookWebWays, func(t *testing.T, n *notebook) {
		m := n.serveUsers()
		concurrently(12, func(i int) {
			for round := range 4 { // each round is a race to make the handshake
				user := fmt.Sprint("user", round)
				if i%3 > 0 {
					_, err := tokenSeen(t.Context(), m, user+"/expired")
					assert.ErrorIs(t, err, cm.ErrUnavailable)
					continue
				}
				seen, err := tokenSeen(t.Context(), m, user+"/good")
				assert.NoError(t, err)
				assert.Equal(t, user+"/good", seen)
			}
		})
	})
}

func TestChildrenThatRefuseTheirTokensHoldBackNobodyElse(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverStdio}, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxBackoff = time.Minute
		m := n.serveUsers()
		for range 5 {
			_, err := tokenSeen(t.Context(), m, "mallory/expired")
			requireClass(t, err, cm.ErrUnavailable, "cannot sign in")
		}
		requireServedAs(t, m, "alice/1", "mallory/renewed")
	})
}

func TestOneUsersErrorNeverQuotesAnotherUsersChild(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverStdio}, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxBackoff = time.Minute
		m := n.serveUsers()
		for i := range 6 {
			_, err := tokenSeen(t.Context(), m, fmt.Sprintf("user%d/expired", i))
			failure := requireClass(t, err, cm.ErrUnavailable)
			for earlier := range i {
				require.NotContains(t, err.Error()+failure.Stderr, fmt.Sprint("user", earlier))
			}
		}
	})
}

func TestAnOutageBacksOffOnceForAllIdentities(t *testing.T) {
	eachNotebook(t, notebookWebWays, func(t *testing.T, n *notebook) {
		n.site.Script(func(v *ts.Visit) {
			n.journal.Write("request")
			v.Header().Set("Retry-After", "60")
			v.Reply(http.StatusServiceUnavailable, "text/plain", "down")
		})
		m := n.serveUsers()
		for i := range 100 {
			_, err := tokenSeen(t.Context(), m, fmt.Sprintf("user%d/1", i))
			requireClass(t, err, cm.ErrUnavailable)
		}
		assert.LessOrEqual(t, n.journal.Count("request"), 3)
		assert.Equal(t, cm.StateDown, m.Status()[0].State)
	})
}

func TestAUserWhoseTokenExpiredDuringAnOutageComesBackWithANewOne(t *testing.T) {
	eachNotebook(t, notebookWebWays, func(t *testing.T, n *notebook) {
		m := n.serveUsers()
		requireServedAs(t, m, "alice/1", "bob/1")
		n.stop()
		for range 4 {
			require.Error(t, m.Ping(withNotebookToken(t.Context(), "alice/1"), "s"))
		}
		n.revoked.Store("alice/1", true)
		n.start()
		require.NoError(t, m.Ping(withNotebookToken(t.Context(), "alice/2"), "s"))
		requireServedAs(t, m, "alice/2", "bob/1")
	})
}

func TestBackgroundRequestsUseTheLastHeadersThatWereAccepted(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverHTTP}, func(t *testing.T, n *notebook) {
		n.site.Script(func(v *ts.Visit) {
			n.journal.Write("%s %s", v.Request.Method, bearerTokenOf(v.Request))
			v.Pass()
		})
		m := n.serveUsers()
		requireServedAs(t, m, "alice/1", "alice/2")
		_, err := tokenSeen(t.Context(), m, "alice/expired")
		require.Error(t, err)
		require.NoError(t, m.Disconnect(t.Context(), "s"))
		assert.Equal(t, 1, n.journal.Count("DELETE alice/2"))
		assert.Zero(t, n.journal.Count("GET alice/expired"))
	})
}

func TestARequestThroughClientCarriesTheCallersCurrentToken(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverHTTP, notebookOverStatelessHTTP, notebookInMemory}, func(t *testing.T, n *notebook) {
		m := n.serveUsers()
		for _, token := range []string{"alice/1", "bob/1", "alice/2"} {
			ctx := withNotebookToken(t.Context(), token)
			session, err := m.Client(ctx, "s")
			require.NoError(t, err)
			res, err := session.ReadResource(ctx, &mcp.ReadResourceParams{URI: notebookMine})
			require.NoError(t, err)
			assert.Equal(t, token, res.Contents[0].Text)
		}
	})
}

func TestAnIdentitysSecretsAppearNowhere(t *testing.T) {
	eachNotebook(t, append([]notebookWay{notebookOverStdio}, notebookWebWays...), func(t *testing.T, n *notebook) {
		var book logBook
		n.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
			id, err := notebookIdentity(ctx)
			id.Key += "-s3cret"
			book.logger().Info(fmt.Sprintf("%v %+v %#v %s", id, id, id, &id), "identity", id)
			return id, err
		}
		m := newManager(t, cm.Options{Logger: book.logger()}, n.entry)
		requireServedAs(t, m, "alice/s3cret")
		for _, token := range []string{"alice/s3cret/expired", "bob/s3cret/expired"} { // the server quotes them
			_, err := tokenSeen(t.Context(), m, token)
			failure := requireClass(t, err, cm.ErrUnavailable)
			assert.NotContains(t, fmt.Sprintf("%v %s %+v", err, failure.Stderr, m.Status()), "s3cret")
		}
		require.NoError(t, m.Close())
		assert.NotContains(t, book.String(), "s3cret")
	})
}

func TestPastMaxIdentitiesTheLeastRecentlyUsedSessionCloses(t *testing.T) {
	eachNotebook(t, notebookUserWays, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxIdentities = 2
		m := n.serveUsers()
		requireServedAs(t, m, "alice/1", "bob/1", "alice/1", "carol/1", "alice/1")
		assert.EqualValues(t, 3, m.Status()[0].Connects, "alice lost her session")
		assert.Equal(t, 2, m.Status()[0].Sessions)
		if n.server == nil {
			assert.Equal(t, 1, n.journal.Count("exit"), "there were more children than MaxIdentities")
		} else {
			ts.Eventually(t, "bob's session to end", func() bool { return n.openSessions() <= 2 })
		}
		requireServedAs(t, m, "bob/1")
		assert.EqualValues(t, 4, m.Status()[0].Connects)
	})
}

func TestUsersWhoCannotConnectCostNobodyASession(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookOverHTTP}, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxIdentities = 3
		m := n.serveUsers()
		requireServedAs(t, m, "alice/1")
		for i := range 5 {
			_, err := tokenSeen(t.Context(), m, fmt.Sprintf("user%d/expired", i))
			require.Error(t, err)
		}
		requireServedAs(t, m, "alice/1")
		assert.EqualValues(t, 1, m.Status()[0].Connects, "the only session was closed, with room for three")
	})
}

func TestANewIdentityWaitsWhileEverySessionIsBusy(t *testing.T) {
	eachNotebook(t, notebookUserWays, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxIdentities = 1
		m := n.serveUsers()
		running := startBlocked(withNotebookToken(t.Context(), "alice/1"), t, m, n.journal)
		_, err := tokenSeen(t.Context(), m, "bob/1", cm.WithTimeout(20*time.Millisecond))
		requireClass(t, err, cm.ErrUnavailable, "MaxIdentities")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		requireServedAs(t, m, "alice/1")

		waiting := aside(func() error { return callErr(withNotebookToken(t.Context(), "bob/1"), m, "echo", ts.Args{}) })
		ts.Eventually(t, "bob to wait", func() bool { return m.Status()[0].InFlight == 2 })
		n.journal.Write("release")
		require.NoError(t, <-running)
		require.NoError(t, <-waiting)
	})
}

func TestACallThatWaitsForASessionEndsWithItsServer(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookInMemory}, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxIdentities = 1
		m := n.serveUsers()
		running := startBlocked(withNotebookToken(t.Context(), "alice/1"), t, m, n.journal)
		waiting := aside(func() error { return callErr(withNotebookToken(t.Context(), "bob/1"), m, "echo", ts.Args{}) })
		ts.Eventually(t, "bob to wait", func() bool { return m.Status()[0].InFlight == 2 })
		removed := aside(func() error { return m.Unregister(t.Context(), "s") })
		require.ErrorIs(t, <-waiting, cm.ErrNotRegistered)
		n.journal.Write("release")
		require.NoError(t, errors.Join(<-running, <-removed))
	})
}

func TestMoreUsersThanMaxIdentitiesAreAllServed(t *testing.T) {
	eachNotebook(t, notebookHeaderWays, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxIdentities = 2
		m := n.serveUsers()
		concurrently(12, func(i int) {
			for range 3 {
				token := n.newToken(fmt.Sprint("user", i/2))
				seen, err := tokenSeen(t.Context(), m, token)
				assert.NoError(t, err)
				assert.Equal(t, token, seen)
				assert.LessOrEqual(t, m.Status()[0].Sessions, 2)
			}
		})
	})
}

func TestMaxInFlightIsSharedByAllIdentities(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookInMemory}, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxInFlight = 1
		m := n.serveUsers()
		requireServedAs(t, m, "bob/1") // so that the call below waits for nothing but a slot
		running := startBlocked(withNotebookToken(t.Context(), "alice/1"), t, m, n.journal)
		_, err := tokenSeen(t.Context(), m, "bob/1", cm.WithTimeout(200*time.Millisecond))
		requireClass(t, err, cm.ErrUnavailable, "MaxInFlight")
		n.journal.Write("release")
		require.NoError(t, <-running)
		requireServedAs(t, m, "bob/1")
	})
}

func TestTheSessionOfAnIdleIdentityCloses(t *testing.T) {
	t.Parallel()
	for setting, limit := range map[time.Duration]time.Duration{0: 5 * time.Minute, time.Hour: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			n := openNotebook(t, notebookInMemory, "")
			n.entry.Policy.IdleTimeout = setting
			m := n.serveUsers()
			requireServedAs(t, m, "alice/1", "bob/1")
			time.Sleep(limit - time.Second)
			assert.Equal(t, 2, m.Status()[0].Sessions)
			requireServedAs(t, m, "alice/1")

			time.Sleep(2 * time.Second)
			assert.Equal(t, 1, m.Status()[0].Sessions)
			assert.Equal(t, 1, n.openSessions())
			time.Sleep(limit)
			assert.Equal(t, cm.StateIdle, m.Status()[0].State)
			assert.Zero(t, n.openSessions())
			requireServedAs(t, m, "bob/1")
		})
	}
}

func TestCredentialsGoOnlyToTheServerTheyWereChosenFor(t *testing.T) {
	eachNotebook(t, []notebookWay{notebookInMemory}, func(t *testing.T, n *notebook) {
		n.entry.Policy.MaxInFlight = 1
		chosen := make(chan struct{}, 2)
		n.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
			chosen <- struct{}{}
			return notebookIdentity(ctx)
		}
		m := serve(t, n.entry)
		running := startBlocked(withNotebookToken(t.Context(), "alice/1"), t, m, n.journal)
		<-chosen
		var seen string
		queued := aside(func() (err error) {
			seen, err = tokenSeen(t.Context(), m, "bob/for-the-first")
			return err
		})
		<-chosen

		other := openNotebook(t, notebookInMemory, "").entry
		other.Identity = func(ctx context.Context) (cm.Identity, error) {
			return notebookIdentity(withNotebookToken(ctx, "bob/for-the-second"))
		}
		require.NoError(t, m.Register(other))
		require.NoError(t, <-queued)
		assert.Equal(t, "bob/for-the-second", seen)
		n.journal.Write("release")
		require.NoError(t, <-running)
	})
}

func TestEvictedSessionsThatAreSlowToEndDoNotPileUp(t *testing.T) {
	t.Parallel()
	inFakeTime(t, initializeVersion, nil, func(t *testing.T, w fakeWeb) {
		w.Script(func(v *ts.Visit) {
			if v.Request.Method == http.MethodDelete {
				time.Sleep(time.Second)
			}
			v.Pass()
		})
		w.entry.Policy.MaxIdentities = 3
		m := w.serveUsers(t)
		for n := range 30 {
			require.NoError(t, echoWithin(asUser(t, n), m, time.Minute))
			require.LessOrEqual(t, len(slices.Collect(w.server.Sessions())), 2*3)
		}
	})
}
