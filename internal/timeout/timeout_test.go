package timeout

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

var errLate = errors.New("late")

// Calls overlap, restart and stop at random, and the Queue is closed midway.
// Each must fare as it would with a timer of its own.
func TestEachCallHasTheWholeLimit(t *testing.T) {
	const limit = 100 * time.Second
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			seconds := func(n int) time.Duration { return time.Duration(random.IntN(n)) * time.Second }
			q := New(limit, errLate)
			time.AfterFunc(seconds(2000), q.Close)
			var calls sync.WaitGroup
			for range 30 {
				begin, restart, work := seconds(2000), seconds(100), seconds(200)+time.Millisecond
				calls.Go(func() {
					time.Sleep(begin)
					ctx, cancel := context.WithCancelCause(t.Context())
					timer := q.Start(cancel)
					time.Sleep(restart)
					timer.Restart()
					restarted := time.Now()
					select {
					case <-ctx.Done():
					case <-time.After(work):
					}
					assert.Equal(t, min(work, limit), time.Since(restarted), "seed %d", seed)
					timer.Stop()
					timer.Restart()
					time.Sleep(2 * limit)
					assert.Equal(t, work > limit, errors.Is(context.Cause(ctx), errLate), "seed %d", seed)
				})
			}
			calls.Wait()
		})
	}
}

func TestClosedQueueKeepsNoTimer(t *testing.T) {
	q := New(math.MaxInt64, errLate)
	never := func(error) { t.Error("cancelled") }
	q.Start(never).Stop()
	q.Close()
	assert.Nil(t, q.alarm)
	q.Start(never).Stop()
	assert.Nil(t, q.alarm)
}
