package pool_test

import (
	"context"
	"errors"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

// failingInTurn returns a script that gives each tool call the next of failures,
// and lets those after the last succeed.
func failingInTurn(failures ...error) func(request) error {
	return func(r request) (err error) {
		if r.method == callTool && len(failures) > 0 {
			err, failures = failures[0], failures[1:]
		}
		return err
	}
}

func TestWhichFailedCallsAreResent(t *testing.T) {
	var (
		lost        = fault.New(fault.Lost, "the process exited")
		unsent      = lost.WithNotRun(true)
		tooLarge    = fault.New(fault.Other, "the reply is too large")
		plain       = errors.New("an error that claims nothing")
		blames      = &fault.Fault{BlamesSession: true, Status: 500, Err: errors.New("session not found")}
		newHeaders  = &fault.Fault{NotRun: true, Status: 400, Err: errors.New("no header"), HeadersLearned: true}
		sameHeaders = &fault.Fault{NotRun: true, Status: 400, Err: errors.New("no header")}
	)
	for _, tc := range []struct {
		name       string
		failures   []error
		idempotent bool
		sends      int
		succeeds   bool
		mayHaveRun bool
	}{
		{name: "stale session", failures: []error{errStale}, sends: 2, succeeds: true, mayHaveRun: true},
		{name: "stale session twice", failures: []error{errStale, errStale}, sends: 2},
		{name: "session lost before the write", failures: []error{unsent}, sends: 2, succeeds: true, mayHaveRun: true},
		{name: "session lost after the write", failures: []error{lost}, sends: 1, mayHaveRun: true},
		{name: "talk of the session without proof", failures: []error{blames}, sends: 1, mayHaveRun: true},
		{name: "refusal", failures: []error{errRefused}, idempotent: true, sends: 1},
		{name: "no connection", failures: []error{errUnreachable}, idempotent: true, sends: 1},
		{name: "headers learned", failures: []error{newHeaders}, sends: 2, succeeds: true, mayHaveRun: true},
		{name: "headers learned twice", failures: []error{newHeaders, newHeaders}, sends: 2},
		{name: "no headers learned", failures: []error{sameHeaders}, sends: 1},
		{name: "lost answer", failures: []error{errDropped}, sends: 1, mayHaveRun: true},
		{name: "lost answer of an idempotent call", failures: []error{errDropped}, idempotent: true, sends: 2, succeeds: true, mayHaveRun: true},
		{name: "lost answer twice", failures: []error{errDropped, errDropped}, idempotent: true, sends: 2, mayHaveRun: true},
		{name: "lost answer, then refusal", failures: []error{errDropped, errRefused}, idempotent: true, sends: 2, mayHaveRun: true},
		{name: "lost answer, then stale session", failures: []error{errDropped, errStale}, idempotent: true, sends: 3, succeeds: true, mayHaveRun: true},
		{name: "stale session, then lost answer", failures: []error{errStale, errDropped}, sends: 2, mayHaveRun: true},
		{name: "error from the server", failures: []error{errRPC}, idempotent: true, sends: 1, mayHaveRun: true},
		{name: "failure that would recur", failures: []error{tooLarge}, idempotent: true, sends: 1, mayHaveRun: true},
		{name: "error that is no Fault", failures: []error{plain}, idempotent: true, sends: 1, mayHaveRun: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withPool(t, nil, func(t *testing.T, s *fakeServer) {
				s.setScript(failingInTurn(tc.failures...))
				call := &pool.Call{Options: transport.Options{Idempotent: tc.idempotent}}
				err := s.send(t.Context(), call)
				assert.Equal(t, tc.succeeds, err == nil, "%v", err)
				assert.Equal(t, tc.sends, s.count(callTool))
				assert.Equal(t, tc.mayHaveRun, call.MayHaveRun())
				if err != nil {
					assert.Equal(t, !tc.mayHaveRun, fault.Of(err).NotRun)
				}
			})
		})
	}
}

// withMiddleware puts around in the way of tool calls, as a user's ConfigureClient may.
// send passes the call on, under the context that it is given.
func withMiddleware(around func(ctx context.Context, send func(context.Context) error) error) func(*pool.Target) {
	return func(target *pool.Target) {
		target.Configure = func(c *mcp.Client) {
			c.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
				return func(ctx context.Context, method string, req mcp.Request) (res mcp.Result, err error) {
					if method != callTool {
						return next(ctx, method, req)
					}
					err = around(ctx, func(ctx context.Context) error {
						res, err = next(ctx, method, req)
						return err
					})
					return res, err
				}
			})
		}
	}
}

func TestRequestWithoutItsDeliveryRecordIsNeverReportedAsNotRun(t *testing.T) {
	losesRecord := withMiddleware(func(_ context.Context, send func(context.Context) error) error { return send(context.Background()) })
	for _, failure := range []error{errDropped, errStale, errRefused, errUnreachable} {
		withPool(t, losesRecord, func(t *testing.T, s *fakeServer) {
			s.setScript(failingInTurn(failure))
			call := new(pool.Call)
			require.ErrorContains(t, s.send(t.Context(), call), failure.Error())
			assert.True(t, call.MayHaveRun(), "%v", failure)
			assert.Equal(t, 1, s.count(callTool), "%v", failure)
		})
	}
}

func TestCallThatTimedOutIsNotResent(t *testing.T) {
	withPool(t, nil, func(t *testing.T, s *fakeServer) {
		s.setScript(func(r request) error {
			if r.method != callTool {
				return nil
			}
			return fault.New(fault.Dropped, "connection lost: %w", r.hang())
		})
		call := &pool.Call{Options: transport.Options{Idempotent: true}}
		require.ErrorIs(t, s.send(t.Context(), call), context.DeadlineExceeded)
		assert.True(t, call.MayHaveRun())
		assert.Equal(t, 1, s.count(callTool))
	})
}

func TestProofAboutOneRequestDoesNotCoverARetryWithoutTheRecord(t *testing.T) {
	retries := withMiddleware(func(ctx context.Context, send func(context.Context) error) error {
		if send(ctx) == nil {
			return nil
		}
		return send(context.Background())
	})
	withPool(t, retries, func(t *testing.T, s *fakeServer) {
		s.setScript(failingInTurn(errRefused, fault.New(fault.Lost, "the process exited")))
		call := new(pool.Call)
		assert.Error(t, s.send(t.Context(), call))
		assert.True(t, call.MayHaveRun())
		assert.Equal(t, 2, s.count(callTool))
	})
}
