package clientmanager

import (
	"context"
	"errors"
	"fmt"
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

// interrupted describes the end of ctx, in an error that matches both the
// context's own and its cause.
func interrupted(ctx context.Context, during string) *fault.Fault {
	cause := context.Cause(ctx)
	ours := errors.As(cause, new(timeoutError)) || errors.Is(cause, ErrClosed)
	if !ours && !errors.Is(cause, ctx.Err()) {
		cause = fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return fault.New(fault.Other, "%s%w", during, cause)
}
