package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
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

// These tests are about the rounds of a call on the stateless protocol.

// eachRound scripts the requests that go on with a call, which it counts from one.
func (w fakeWeb) eachRound(script func(v *ts.Visit, n int)) {
	w.Script(func(v *ts.Visit) {
		if bytes.Contains(v.Body, []byte(`"inputResponses"`)) {
			w.j.Write("round")
			script(v, w.j.Count("round"))
		} else {
			v.Pass()
		}
	})
}

// serveAsked returns a manager whose handler writes "asked" to the journal, and takes a minute.
func (w fakeWeb) serveAsked(t *testing.T) *cm.Manager {
	return serve(t, answering(w.entry, func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		w.j.Write("asked")
		return answerAfter(time.Minute)(ctx, req)
	}))
}

func TestRoundThatIsTurnedAwayIsSentAgainWithoutAskingAgain(t *testing.T) {
	for _, status := range []int{400, 401, 403, 404, 425, 429} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
				w.eachRound(func(v *ts.Visit, n int) {
					if n > 2 {
						v.Pass()
						return
					}
					v.Header().Set("Retry-After", "7")
					v.WriteHeader(status)
				})
				start := time.Now()
				require.NoError(t, recordAfterAsking(t.Context(), w.serveAsked(t), 1))
				assert.Equal(t, time.Minute+14*time.Second, time.Since(start))
				assert.Equal(t, [3]int{1, 3, 1}, [3]int{w.j.Count("asked"), w.j.Count("round"), w.j.Count("ran")})
			})
		})
	}
}

func TestRoundWaitsForAServerThatIsRestarting(t *testing.T) {
	inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
		time.AfterFunc(50*time.Second, w.Stop)
		time.AfterFunc(80*time.Second, w.Start)
		require.NoError(t, recordAfterAsking(t.Context(), w.serveAsked(t), 1))
		assert.Equal(t, [2]int{1, 1}, [2]int{w.j.Count("asked"), w.j.Count("ran")})
	})
}

func TestRoundThatIsAlwaysTurnedAwayEndsEvenWithoutADeadline(t *testing.T) {
	inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
		w.eachRound(func(v *ts.Visit, _ int) { v.WriteHeader(http.StatusForbidden) })
		m := w.serveAsked(t)
		for _, timeout := range []time.Duration{0, -1} {
			start := time.Now()
			failure := requireClass(t, recordAfterAsking(t.Context(), m, 1, cm.WithTimeout(timeout)), cm.ErrOutcomeUnknown, "403")
			assert.Equal(t, http.StatusForbidden, failure.HTTPStatus)
			assert.WithinDuration(t, start.Add(2*time.Minute), time.Now(), 20*time.Second)
		}
	})
}

func TestRoundWhoseAnswerIsLostIsSentAgainOnlyIfThatIsHarmless(t *testing.T) {
	inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
		w.eachRound(func(v *ts.Visit, n int) {
			if n <= 2 {
				v.Run()
				v.Drop()
			}
			v.Pass()
		})
		m := w.serveAsked(t)
		requireClass(t, recordAfterAsking(t.Context(), m, 1), cm.ErrOutcomeUnknown)
		require.NoError(t, recordAfterAsking(t.Context(), m, 2, cm.Idempotent()))
		assert.Equal(t, []int{1, 2, 2}, w.j.Numbers("ran"))
		assert.Equal(t, 2, w.j.Count("asked"))
	})
}

func TestRoundKeepsItsCredentialsIfTheIdentityFunctionNamesAnotherUserOrFails(t *testing.T) {
	for _, later := range []error{nil, errors.New("the store is down")} {
		inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
			w.acceptOnly()
			w.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
				if w.j.Count("asked") == 0 {
					return notebookIdentity(withNotebookToken(ctx, "ann/1"))
				}
				id, _ := notebookIdentity(withNotebookToken(ctx, "bob/1"))
				return id, later
			}
			require.NoError(t, recordAfterAsking(t.Context(), w.serveAsked(t), 1))
		})
	}
}

func TestErrorOfALaterRoundNeverSuggestsThatTheCallDidNotRun(t *testing.T) {
	for reply, isUnknown := range map[[2]int]bool{
		{200, -32700}: true, {200, -32600}: true, {200, -32601}: true, {400, -32602}: true, {429, -32000}: true,
		{200, -32603}: false, {200, 7}: false,
	} {
		inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
			w.eachRound(func(v *ts.Visit, _ int) {
				v.Reply(reply[0], jsonType, fmt.Sprintf(`{"jsonrpc":"2.0","id":$ID,"error":{"code":%d,"message":"no"}}`, reply[1]))
			})
			err := recordAfterAsking(t.Context(), w.serveAsked(t), 1)
			assert.ErrorIs(t, err, &jsonrpc.Error{Code: int64(reply[1])})
			assert.Equal(t, isUnknown, errors.Is(err, cm.ErrOutcomeUnknown), "%v", reply)
			assert.Equal(t, 1, w.j.Count("round"), "a server's error is no proof")
		})
	}
}

func TestRoundIsNotSentToAServerOfTheOlderProtocol(t *testing.T) {
	inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
		w.eachRound(func(v *ts.Visit, _ int) { v.WriteHeader(http.StatusBadRequest) })
		m := w.serveAsked(t)
		done := aside(func() error { return recordAfterAsking(t.Context(), m, 1) })
		time.Sleep(time.Second)
		require.NoError(t, m.Register(answering(inMemory(w.server, initializeVersion), answerAfter(0))))
		requireClass(t, <-done, cm.ErrOutcomeUnknown, "another protocol")
		assert.Zero(t, w.j.Count("ran"), "it would take the round for a new call")
	})
}

func TestRoundThatIsSentAgainDoesNotAskAgainForALoginThatWasDeclined(t *testing.T) {
	inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
		w.entry.OAuth = &login{authorize: func(context.Context, *http.Request) error {
			w.j.Write("login")
			return errors.New("the user said no")
		}}
		w.eachRound(func(v *ts.Visit, _ int) { v.WriteHeader(http.StatusUnauthorized) })
		requireClass(t, recordAfterAsking(t.Context(), w.serveAsked(t), 1), cm.ErrOutcomeUnknown, "the user said no")
		assert.Equal(t, 1, w.j.Count("login"))
	})
}

func TestRoundsThatAskNothingArePacedUntilTheDeadline(t *testing.T) {
	for name, tc := range map[string]struct {
		busy, timeout, took time.Duration
		works               bool
	}{
		"a second":             {time.Second, 0, 2 * time.Second, true},
		"half an hour":         {30 * time.Minute, time.Hour, 30*time.Minute + time.Second, true},
		"for ever":             {time.Hour, 0, time.Minute, false},
		"for ever, no timeout": {time.Hour, -1, 10 * time.Minute, false},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, statelessVersion, nil, func(t *testing.T, w fakeWeb) {
				var rounds atomic.Int64
				start := time.Now()
				w.OnTool("record", func(v *ts.Visit) {
					if rounds.Add(1); time.Since(start) < tc.busy {
						v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"result":{"resultType":"input_required","requestState":"signing in"}}`)
					} else {
						v.Pass()
					}
				})
				if err := callErr(t.Context(), serve(t, w.entry), "record", ts.Args{}, cm.WithTimeout(tc.timeout)); tc.works {
					require.NoError(t, err)
				} else {
					requireClass(t, err, cm.ErrOutcomeUnknown)
				}
				assert.LessOrEqual(t, time.Since(start), tc.took)
				assert.Less(t, float64(rounds.Load()), 5+1.25*time.Since(start).Seconds())
			})
		})
	}
}
