package clientmanager

import (
	"context"
	"time"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// within is [context.WithTimeout] for a limit that is off when negative.
func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit < 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, limit)
}

// finishes runs f aside and reports whether it returned before ctx ended. It is
// for waits that users' code can hold up.
func finishes(ctx context.Context, f func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return closes(ctx, done)
}

// finishesWithin is finishes for a limit, which is off when negative.
func finishesWithin(limit time.Duration, f func()) bool {
	ctx, cancel := within(context.Background(), limit)
	defer cancel()
	return finishes(ctx, f)
}

// closes reports whether done is closed before ctx ends.
func closes(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return isClosed(done)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// interrupted describes the end of ctx. A cause that is not the manager's own is
// only quoted: under an errgroup, it is the error of some other call.
func interrupted(ctx context.Context, during string) *fault.Fault {
	cause := context.Cause(ctx)
	//nolint:errorlint // identity is the point
	if _, ours := cause.(timeoutError); ours || cause == ErrClosed || cause == errCutShort || cause == ctx.Err() {
		return fault.New(fault.Other, "%s%w", during, cause)
	}
	return fault.New(fault.Other, "%s%w: %s", during, ctx.Err(), cause.Error())
}
