package relay

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"strconv"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/wait"
)

// A job is a handler that runs on a goroutine of its own, so that it can outlive a request.
type job struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	done     chan struct{} // closed once the next three are set
	result   mcp.Result
	err      error
	panicked any

	asked chan struct{} // signals a new question

	mu        sync.Mutex
	questions map[string]*question // that have no answer yet
	count     int                  // of all its questions so far
}

type question struct {
	params *mcp.ElicitParams
	done   chan struct{} // closed once one of the next two is set
	answer *mcp.ElicitResult
	err    error
}

// newJob returns a job with the values and the deadline of its first request.
func newJob(first context.Context) *job {
	j := &job{done: make(chan struct{}), asked: make(chan struct{}, 1)}
	j.ctx, j.cancel = context.WithCancelCause(context.WithoutCancel(first))
	if deadline, ok := first.Deadline(); ok {
		var release context.CancelFunc
		j.ctx, release = context.WithDeadline(j.ctx, deadline)
		context.AfterFunc(j.ctx, release)
	}
	return j
}

func (j *job) run(handle handler) {
	defer j.cancel(errAnswered)
	defer close(j.done)
	defer func() {
		// outcome panics again, where the server's middleware can recover. The stack does not
		// get there, and no round may come.
		if j.panicked = recover(); j.panicked != nil {
			slog.Error("an MCP handler panicked", "panic", j.panicked, "stack", string(debug.Stack()))
		}
	}()
	j.err = errors.New("the handler ended its goroutine")
	j.result, j.err = handle(j.ctx)
}

// outcome does what the finished handler did.
func (j *job) outcome() (mcp.Result, error) {
	if j.panicked != nil {
		panic(j.panicked)
	}
	return j.result, j.err
}

// awaitQuestions waits until the handler has questions, and returns them. It returns nil
// once the handler has finished. If ctx ends first, the handler is cancelled.
func (j *job) awaitQuestions(ctx context.Context) mcp.InputRequestMap {
	for !wait.IsClosed(j.done) {
		if open := j.openQuestions(); open != nil {
			return open
		}
		select {
		case <-j.asked:
		case <-j.done:
		case <-ctx.Done():
			j.cancel(context.Cause(ctx))
			<-j.done
		}
	}
	return nil
}

func (j *job) openQuestions() mcp.InputRequestMap {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.questions) == 0 {
		return nil
	}
	open := mcp.InputRequestMap{}
	for key, q := range j.questions {
		open[key] = q.params
	}
	return open
}

// ask waits for a later round to bring the answer to params.
func (j *job) ask(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	q := &question{params: params, done: make(chan struct{})}
	j.mu.Lock()
	j.count++
	key := ownPrefix + strconv.Itoa(j.count)
	if j.questions == nil {
		j.questions = map[string]*question{}
	}
	j.questions[key] = q
	j.mu.Unlock()
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.questions, key)
	}()
	wait.Signal(j.asked)

	select {
	case <-q.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-j.ctx.Done():
		return nil, context.Cause(j.ctx)
	}
	return q.answer, q.err
}

// answer hands out a round's answers. A question that has none will be asked again.
func (j *job) answer(answers mcp.InputResponseMap) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for key, q := range j.questions {
		if q.answer, _ = answers[key].(*mcp.ElicitResult); q.answer != nil {
			delete(j.questions, key)
			close(q.done)
		}
	}
}

// refuse fails all the open questions.
func (j *job) refuse(why error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, q := range j.questions {
		q.err = why
		close(q.done)
	}
	clear(j.questions)
}
