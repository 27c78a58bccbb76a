package pool_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

// pauseLeft returns how much longer calls fail at once.
func pauseLeft(t *testing.T, s *fakeServer) time.Duration {
	t.Helper()
	attempts, err := s.count(initialize), s.call()
	require.ErrorContains(t, err, "the server is down")
	require.True(t, fault.Of(err).NotRun)
	require.Equal(t, attempts, s.count(initialize))
	return fault.Of(err).RetryAfter
}

func TestPausesDoubleUpToMaxBackoffAndStartAgainAfterASuccess(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		s.setScript(failing("", errUnreachable))
		s.callTimes(3)
		require.Equal(t, 3, s.count(initialize))
		for longest := 125 * time.Millisecond; longest < 8*maxBackoff; longest *= 2 {
			pause := pauseLeft(t, s)
			assert.LessOrEqual(t, pause, min(longest, maxBackoff))
			assert.GreaterOrEqual(t, pause, min(longest, maxBackoff)*4/5)
			time.Sleep(pause)
			s.callTimes(1)
		}
		assert.Equal(t, pool.Down, s.Status().State)

		s.setScript(healthy)
		time.Sleep(pauseLeft(t, s))
		require.NoError(t, s.call())
		assert.Equal(t, pool.Connected, s.Status().State)

		s.setScript(failing("", errUnreachable))
		s.callTimes(3)
		assert.LessOrEqual(t, pauseLeft(t, s), 125*time.Millisecond)
	})
}

func TestRetryAfterOnTheHandshakeSetsThePauseUpToAMinute(t *testing.T) {
	for asked, want := range map[time.Duration]time.Duration{20 * time.Second: 20 * time.Second, time.Hour: time.Minute} {
		withPool(t, nil, func(t *testing.T, s *fakeServer) {
			s.setScript(failing("", &fault.Fault{Status: 503, RetryAfter: asked, Err: errors.New("come back later")}))
			s.callTimes(1)
			assert.Equal(t, want, pauseLeft(t, s))
			assert.Error(t, s.send(t.Context(), &pool.Call{Options: transport.Options{IsPing: true}}))
			assert.Equal(t, 1, s.count(initialize), "even a ping respects the server's own pause")
		})
	}
}

func TestPingCutsAPauseShort(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		s.setScript(failing("", errUnreachable))
		for range 10 {
			time.Sleep(maxBackoff)
			s.callTimes(1)
		}
		s.setScript(healthy)
		pause, start := pauseLeft(t, s), time.Now()
		require.NoError(t, s.send(t.Context(), &pool.Call{Options: transport.Options{IsPing: true}}))
		assert.Less(t, time.Since(start), pause/10)
		assert.NoError(t, s.call())
	})
}

func TestNegativeMaxBackoffLetsEveryCallTry(t *testing.T) {
	withPool(t, func(target *pool.Target) { target.Policy.MaxBackoff = -1 }, func(t *testing.T, s *fakeServer) {
		s.setScript(failing("", errUnreachable))
		s.callTimes(10)
		assert.Equal(t, 10, s.count(initialize))
	})
}
