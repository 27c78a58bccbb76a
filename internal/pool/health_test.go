package pool_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
)

// In these tests only a check lists tools, so listings count the checks.

func hangingOn(hangs func(request) bool) func(request) error {
	return func(r request) error {
		if hangs(r) {
			return r.hang()
		}
		return nil
	}
}

func TestThreeFailuresInARowPromptACheckThatKeepsAWorkingSession(t *testing.T) {
	for _, failure := range []error{errRPC, errRefused, errGateway, errDropped} {
		withPool(t, nil, func(t *testing.T, s *fakeServer) {
			s.setScript(failingInTurn(failure, failure, nil, failure, failure, failure))
			s.callTimes(5)
			assert.Zero(t, s.count(listTools), "a success starts the count again")
			s.callTimes(1)
			assert.Equal(t, 1, s.count(listTools), "%v", failure)
			assert.NoError(t, s.call())
			assert.Equal(t, 1, s.count(initialize))
		})
	}
}

func TestOneCallThatMeetsSilencePromptsACheck(t *testing.T) {
	for name, patience := range map[string]time.Duration{"cancelled": time.Second, "timed out": 2 * callTimeout} {
		t.Run(name, func(t *testing.T) {
			withPool(t, nil, func(t *testing.T, s *fakeServer) {
				s.setScript(hangingOn(func(r request) bool { return r.method == callTool }))
				ctx, cancel := context.WithCancel(t.Context())
				defer time.AfterFunc(patience, cancel).Stop()
				require.Error(t, s.send(ctx, new(pool.Call)))
				assert.Equal(t, []int{1}, s.open())
				assert.Equal(t, 1, s.count(listTools))
			})
		})
	}
}

func TestSessionIsReplacedOnlyByOneThatDoesBetter(t *testing.T) {
	for _, tc := range []struct {
		name    string
		refuses func(request) bool
		open    []int
	}{
		{"only a new session works", func(r request) bool { return r.session == 1 }, []int{2}},
		{"the old session answers only pings", func(r request) bool { return r.session == 1 && r.method != ping }, []int{2}},
		{"a new session fails in the same way", func(r request) bool { return r.method != initialize }, []int{1}},
		{"the server grants no second session", func(r request) bool { return r.method != ping }, []int{1}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withPool(t, nil, func(t *testing.T, s *fakeServer) {
				require.NoError(t, s.call())
				s.setScript(func(r request) error {
					if tc.refuses(r) {
						return errRefused
					}
					return nil
				})
				s.callTimes(3)
				assert.Greater(t, s.count(initialize), 1, "a new session is tried")
				assert.Equal(t, tc.open, s.open())
				assert.Equal(t, pool.Connected, s.Status().State)
			})
		})
	}
}

func TestServerIsDownWhenNoSessionWorksAndKeepsItsSessionForLater(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		require.NoError(t, s.call())
		s.setScript(failing("", errGateway))
		s.callTimes(3)
		assert.Equal(t, pool.Down, s.Status().State)
		for range 5 {
			time.Sleep(pauseLeft(t, s))
			s.callTimes(1)
		}
		assert.Equal(t, 1+3, s.count(callTool), "only checks reach a server that is down")

		s.setScript(healthy)
		time.Sleep(pauseLeft(t, s))
		assert.NoError(t, s.call())
		assert.Equal(t, []int{1}, s.open())
		assert.Equal(t, pool.Connected, s.Status().State)
	})
}

func TestRetryAfterOnACheckSetsThePause(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		require.NoError(t, s.call())
		s.setScript(failing("", &fault.Fault{NotRun: true, Status: 429, RetryAfter: 20 * time.Second, Err: errors.New("slow down")}))
		s.callTimes(3)
		assert.Equal(t, 20*time.Second, pauseLeft(t, s))
	})
}

func TestCheckOfAServerThatHangsGivesTheOldAndANewSessionConnectTimeoutEach(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		require.NoError(t, s.call())
		s.setScript(request.hang)
		s.callTimes(1)
		time.Sleep(2 * connectTimeout)
		assert.Equal(t, []int{1}, s.open())
		assert.Equal(t, pool.Down, s.Status().State)
	})
}

// checksInFiveSeconds counts the checks while a hundred calls a second get the
// failures in rotation.
func checksInFiveSeconds(s *fakeServer, failures ...error) int {
	for i := range 500 {
		s.setScript(failing(callTool, failures[i%len(failures)]))
		s.callTimes(1)
		time.Sleep(10 * time.Millisecond)
	}
	return s.count(listTools)
}

func TestChecksAreASecondApart(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) { assert.InDelta(t, 5, checksInFiveSeconds(s, errRPC), 1) })
}

func TestChecksAreSpacedOutWhenTwoKindsOfFailureAlternate(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		assert.LessOrEqual(t, checksInFiveSeconds(s, errRPC, errRefused), 25)
	})
}

func TestConcurrentFailuresShareOneCheck(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		s.setScript(func(r request) error {
			time.Sleep(100 * time.Millisecond)
			return failing(callTool, errGateway)(r)
		})
		for range 50 {
			go s.call() //nolint:errcheck // they all fail
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.Equal(t, 50, s.count(callTool))
		assert.Equal(t, 1, s.count(listTools))
	})
}

func TestOnlySilenceCountsAgainstALocalServer(t *testing.T) {
	withPool(t, func(target *pool.Target) { target.IsLocal = true }, func(t *testing.T, s *fakeServer) {
		s.setScript(failing(callTool, errRPC))
		s.callTimes(10)
		assert.Zero(t, s.count(ping)+s.count(listTools))

		s.setScript(hangingOn(func(r request) bool { return r.method == callTool }))
		s.callTimes(1)
		time.Sleep(connectTimeout)
		assert.Equal(t, []int{1}, s.open(), "it is only slow, since it answers a ping")

		s.setScript(hangingOn(func(r request) bool { return r.session == 1 }))
		s.callTimes(1)
		time.Sleep(connectTimeout)
		assert.Empty(t, s.open())
		assert.NoError(t, s.call())
	})
}
