package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

// onBadToken scripts the requests whose token ends in "/bad".
func onBadToken(script func(*ts.Visit)) func(*ts.Visit) {
	return func(v *ts.Visit) {
		if strings.HasSuffix(bearerTokenOf(v.Request), "/bad") {
			script(v)
		} else {
			v.Pass()
		}
	}
}

func TestWhatSomeUsersMeetHoldsBackNobodyElse(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*ts.Visit){
		"503 with Retry-After": func(v *ts.Visit) { refuseBadToken(v, http.StatusServiceUnavailable) },
		"500":                  replying(500, "text/plain", "cannot verify the token"),
		"502":                  replying(502, "text/plain", "the tenant's shard is down"),
		"a dropped socket":     (*ts.Visit).Drop,
		"no answer":            (*ts.Visit).Hang,
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
				w.Script(func(v *ts.Visit) {
					if isNotificationStream(v) && bearerTokenOf(v.Request) == "user0/1" {
						w.j.Write("stream")
					}
					onBadToken(trouble)(v)
				})
				w.entry = listening(w.entry, w.j)
				w.entry.Policy = cm.Policy{ConnectTimeout: 2 * time.Second}
				m := w.serveUsers(t)
				for n := range 3 {
					require.NoError(t, echoWithin(asUser(t, n), m, time.Second))
				}
				for round := range 60 {
					for n := 1; n <= 5; n++ { // two of them have sessions
						require.Error(t, echoWithin(withNotebookToken(t.Context(), fmt.Sprint("user", n, "/bad")), m, 200*time.Millisecond))
					}
					require.NoError(t, echoWithin(asUser(t, 0), m, time.Second))
					require.NoError(t, echoWithin(asUser(t, 100+round), m, time.Second), "a new user")
					require.Equal(t, cm.StateConnected, m.Status()[0].State)
					time.Sleep(100 * time.Millisecond)
				}
				assert.Equal(t, 1, w.j.Count("stream"))
			})
		})
	}
}

func TestUserWhoseBadTokenGot500IsServedAtOnceWithAGoodOne(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		w.Script(onBadToken(replying(500, "text/plain", "cannot verify the token")))
		m := w.serveUsers(t)
		for range 2 { // without a session, and with one
			for range 20 {
				require.Error(t, echoWithin(withNotebookToken(t.Context(), "user0/bad"), m, time.Second))
				time.Sleep(100 * time.Millisecond)
			}
			require.NoError(t, echoWithin(asUser(t, 0), m, time.Second))
		}
		assert.Equal(t, 1, w.j.Count("connect"))
	})
}

func TestServerIsDownForAllWhenSeveralUsersFailAndNoSessionWorks(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		m := w.serveUsers(t)
		for n := range 3 {
			require.NoError(t, echoWithin(asUser(t, n), m, time.Second))
		}
		w.Script(func(v *ts.Visit) {
			w.j.Write("request")
			refuseBadToken(v, http.StatusServiceUnavailable)
		})
		for n := range 3 * 10 {
			require.Error(t, echoWithin(asUser(t, n/3), m, time.Second))
			synctest.Wait()
		}
		assert.Equal(t, cm.StateDown, m.Status()[0].State)
		before := w.j.Count("request")
		requireClass(t, echoWithin(asUser(t, 100), m, time.Second), cm.ErrUnavailable, "down")
		assert.Equal(t, before, w.j.Count("request"))
	})
}

func TestIdleSessionHidesNoOutage(t *testing.T) {
	for name, idleUsers := range map[string]int{"one": 1, "all": 500} {
		t.Run(name, func(t *testing.T) {
			eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
				m := w.serveUsers(t)
				for n := range idleUsers {
					require.NoError(t, echoWithin(asUser(t, n), m, time.Second))
				}
				var requests atomic.Int32
				w.Script(func(v *ts.Visit) {
					requests.Add(1)
					outages["503"](v)
				})
				for n := 1; n < 500; n++ {
					require.Error(t, echoWithin(asUser(t, n), m, time.Second))
					time.Sleep(time.Millisecond)
				}
				assert.Equal(t, cm.StateDown, m.Status()[0].State)
				assert.Less(t, int(requests.Load()), idleUsers+50)

				w.Script((*ts.Visit).Pass)
				require.NoError(t, echoWithin(asUser(t, 0), m, time.Second), "a user whose session is ready may try")
				require.NoError(t, echoWithin(asUser(t, 1000), m, time.Second))
				requireHealthy(t, m)
			})
		})
	}
}

func TestRefusedUsersCostNoConnection(t *testing.T) {
	t.Parallel()
	w := newTLSWeb(t, ts.TLS{HTTP2: true})
	w.Script(onBadToken(replying(401, "text/plain", "expired")))
	w.entry.Identity = notebookIdentity
	m := serve(t, w.entry)
	const users = 20
	for n := range users {
		require.NoError(t, echoWithin(asUser(t, n), m, 0))
	}
	var used sync.Map // the client's end of each connection
	w.Script(func(v *ts.Visit) {
		if v.Method == "tools/call" { // a check whose ping is slow may try a connection of its own
			if _, seen := used.LoadOrStore(v.Request.RemoteAddr, true); !seen {
				w.j.Write("connection")
			}
		}
		onBadToken(replying(401, "text/plain", "expired"))(v)
	})
	for n := range users {
		for range 5 {
			require.Error(t, echoWithin(withNotebookToken(t.Context(), fmt.Sprint("user", n, "/bad")), m, 0))
		}
		require.NoError(t, echoWithin(asUser(t, n), m, 0))
	}
	assert.Equal(t, 1, w.j.Count("connection"))
}

func TestCheckUsesTheCredentialsOfTheCallThatPromptedIt(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		m := w.serveUsers(t)
		require.NoError(t, echoWithin(asUser(t, 0), m, time.Second))
		w.Script(func(v *ts.Visit) {
			if v.Method == "tools/call" {
				v.Hang()
				return
			}
			w.j.Write("%s %s", v.Method, bearerTokenOf(v.Request))
			v.Pass()
		})
		require.Error(t, echoWithin(withNotebookToken(t.Context(), "user0/2"), m, time.Second))
		time.Sleep(time.Second)
		assert.Equal(t, [2]int{1, 1}, [2]int{w.j.Count("ping user0/2"), w.j.Count("tools/list user0/2")})
	})
}

func TestIdleChildrenGiveWayInParallel(t *testing.T) {
	t.Parallel()
	const kept, arriving = 6, 4
	j := ts.NewJournal(t)
	entry := childEntry(ts.Child{Journal: j, AwaitExits: arriving})
	entry.Identity = func(ctx context.Context) (cm.Identity, error) {
		id, err := notebookIdentity(ctx)
		return cm.Identity{Key: id.Key}, err
	}
	entry.Policy = cm.Policy{MaxIdentities: kept, StopTimeout: -1}
	m := serve(t, entry)
	defer j.Write("release") // or a failure would leave the children waiting
	concurrently(kept, func(n int) { assert.NoError(t, echoWithin(asUser(t, n), m, 0)) })
	concurrently(arriving, func(n int) { assert.NoError(t, echoWithin(asUser(t, kept+n), m, 30*time.Second)) })
	assert.Equal(t, arriving, j.Count("eof"))
}

func TestUserWhoWaitsForASessionHoldsNoSlot(t *testing.T) {
	t.Parallel()
	for _, maxIdentities := range []int{1, 2} { // they wait for room, or for a handshake that hangs
		inFakeTime(t, "", nil, func(t *testing.T, w fakeWeb) {
			w.Script(onBadToken((*ts.Visit).Hang))
			w.entry.Policy = cm.Policy{MaxIdentities: maxIdentities, MaxInFlight: 1}
			m := w.serveUsers(t)
			watchEditTools(asUser(t, 0), t, m).awaitValue("0") // which keeps the session busy
			waiting := aside(func() error { return echoWithin(withNotebookToken(t.Context(), "user1/bad"), m, 30*time.Second) })
			synctest.Wait()
			assert.NoError(t, echoWithin(asUser(t, 0), m, time.Second))
			requireClass(t, <-waiting, cm.ErrUnavailable)
		})
	}
}

func TestUserWhoCannotConnectEvictsNobody(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		w.Script(onBadToken(replying(500, "text/plain", "cannot verify the token")))
		w.entry.Policy.MaxIdentities = 2
		m := w.serveUsers(t)
		for round := range 5 {
			require.NoError(t, echoWithin(asUser(t, 0), m, time.Second))
			require.NoError(t, echoWithin(asUser(t, 1), m, time.Second))
			require.Error(t, echoWithin(withNotebookToken(t.Context(), fmt.Sprint("other", round, "/bad")), m, time.Second))
		}
		assert.Equal(t, 2, w.j.Count("connect"))
	})
}
