package pool

import (
	"context"
	"errors"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

// maxRefusals, which take about a minute, end a later request whose call has no deadline.
const maxRefusals = 16

// resends says what kind of request is being sent, and why it has been resent so far.
type resends struct {
	idempotent  bool // the caller has said that running the call twice is harmless
	later       bool // it follows the call's first request
	harmless    bool // it can be repeated any number of times, as a poll can
	hasDeadline bool

	refusals                                  int
	sessionOver, headersLearned, tokenRenewed bool
	lostAnswer                                *fault.Fault
}

// shouldResend is the one place that decides whether a failed request is sent again.
// For a call's first request, each reason counts once.
func (r *resends) shouldResend(f *fault.Fault, mayHaveRun bool) bool {
	switch {
	case r.harmless:
		return !f.IsVerdict() && !errors.Is(f, wire.ErrTooLarge)
	case r.later && !mayHaveRun:
		// The server has begun, and a person may have answered, so it is worth waiting.
		r.refusals++
		return r.hasDeadline || r.refusals < maxRefusals
	case !mayHaveRun && (f.EndsSession() || f.Kind == fault.Stale) && !r.sessionOver:
		// The session was over before the call got there. A new one will take it.
		r.sessionOver = true
	case !mayHaveRun && f.HeadersLearned && !r.headersLearned:
		// A gateway wanted headers that the tool's schema has now told us of.
		r.headersLearned = true
	case !mayHaveRun && f.TokenRenewed && !r.tokenRenewed:
		// The refusal looked like an answer, but turned out to be none.
		r.tokenRenewed = true
	case mayHaveRun && r.idempotent && (lostTheAnswer(f) || f.TokenRenewed || r.later && f.IsDueTo(fault.Temporary)) && r.lostAnswer == nil:
		// The call may have run, and the caller has said that twice is harmless.
		r.lostAnswer = f
	default:
		return false
	}
	return true
}

// lostTheAnswer leaves out the failures that would only happen again, such as a
// reply that is too large.
func lostTheAnswer(f *fault.Fault) bool {
	return f.Kind == fault.Dropped || f.Kind == fault.Lost || f.Kind == fault.Closed || f.Kind == fault.Stale
}

// explain returns the error of a call whose last attempt failed with err. If that
// was a resend that never ran, it reports the first failure, because that attempt
// may have run.
func (r *resends) explain(ctx context.Context, err error) error {
	f := *fault.Of(err)
	if r.lostAnswer != nil && f.NotRun {
		f = *r.lostAnswer.Reworded("%w; then, on resending: %w", r.lostAnswer.Err, f.Err)
	}
	f.Cancelled = wasCancelled(ctx, &f)
	return &f
}
