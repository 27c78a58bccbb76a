package wait_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mcp-suite/clientmanager/internal/wait"
)

func TestRunWithinWaitsForTheLimitUnlessThatIsNegative(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, start := func() { time.Sleep(time.Minute) }, time.Now()
		assert.False(t, wait.RunWithin(time.Second, slow))
		assert.Equal(t, time.Second, time.Since(start))
		assert.True(t, wait.RunWithin(time.Hour, slow))
		assert.True(t, wait.RunWithin(-1, slow))
	})
}

func TestFinishedWorkWinsOverAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	done := make(chan struct{})
	assert.False(t, wait.ForClose(ctx, done))
	assert.False(t, wait.Sleep(ctx, time.Hour))
	close(done)
	for range 100 { // a select chooses at random
		assert.True(t, wait.ForClose(ctx, done))
	}
}

func TestPausesDoubleAndStartAgainAfterAStreamThatLasted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pacer wait.Pacer
		assertPause := func(longest time.Duration) {
			t.Helper()
			assert.InDelta(t, longest*9/10, pacer.Next(0), float64(longest/10))
		}
		for _, want := range []time.Duration{125, 250, 500, 1000, 2000, 4000, 5000, 5000} {
			pacer.Opened() // and ended at once
			assertPause(want * time.Millisecond)
		}
		pacer.Opened()
		time.Sleep(time.Second)
		assertPause(125 * time.Millisecond)
		assertPause(250 * time.Millisecond)
		assert.Equal(t, 20*time.Second, pacer.Next(20*time.Second))
		assert.Equal(t, time.Minute, pacer.Next(time.Hour))
	})
}
