package conversation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/wait"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

const (
	defaultPace  = time.Second
	shortestPace = 100 * time.Millisecond
	longestPace  = 30 * time.Second

	// defaultLifetime stands for the ttl of a task that has none.
	defaultLifetime = 24 * time.Hour

	// A request that has no answer after this long is made again.
	patience = 15 * time.Second

	maxUnusablePolls = 8      // in a row
	maxQuestions     = 10_000 // of one task, whose keys must be remembered
)

var errForgotten = errors.New("the server has forgotten the task")

// A follower follows one task to its end.
type follower struct {
	x      *pool.Exchange
	handle *task.Handle
	meta   mcp.Meta // of the tool call, which each request repeats

	started  time.Time
	lifetime time.Duration
	latest   task.State
	asked    map[string]bool // the keys of the questions that have gone to a handler
}

// followTask polls the task that a tool call has started until it is over, and returns its
// result. If it gives up before that, it cancels the task.
func followTask(ctx context.Context, x *pool.Exchange, params mcp.Params, handle *task.Handle) (mcp.Result, error) {
	if x.Call.IsDirect() {
		return nil, fault.New(fault.Other, "the server has started a task, which only CallTool, Call and Bind can follow")
	}
	x.SetTask(handle.TaskID)
	f := &follower{x: x, handle: handle, meta: maps.Clone(params.GetMeta()), started: time.Now(), lifetime: defaultLifetime, asked: map[string]bool{}}
	delete(f.meta, "progressToken")
	f.record(handle.State)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	res, err := f.run(ctx)
	if err == nil {
		return res, nil
	}
	if !f.latest.IsOver() && !errors.Is(err, errForgotten) {
		x.SendLast(f.newRequest(task.MethodCancel, nil))
	}
	return nil, f.explain(ctx, fault.Of(err))
}

// An outcome is how the answering of a task's questions ended.
type outcome struct {
	result json.RawMessage // the task's, if that came with it
	err    error
}

func (f *follower) run(ctx context.Context) (mcp.Result, error) {
	var answering <-chan outcome // nil unless questions are being answered
	var answered outcome
	for !f.latest.IsOver() {
		if f.latest.Status == task.InputRequired && answering == nil {
			if answered.err != nil { // and the task has not gone on without the answer
				return nil, answered.err
			}
			answering = f.startAnswering(ctx)
		}
		select {
		case answered = <-answering:
			if answered.result != nil { // which may hide a failure
				if err := f.poll(ctx); err != nil {
					return nil, err
				}
				return f.finish(answered.result)
			}
			answering = nil
			wait.Sleep(ctx, shortestPace)
		case <-time.After(f.pace(ctx)):
			answered = outcome{}
		case <-ctx.Done():
		}
		if err := f.poll(ctx); err != nil {
			return nil, err
		}
	}
	result, err := f.collect(ctx)
	if err != nil {
		return nil, err
	}
	return f.finish(result)
}

// pace returns the pause before the next poll: the server's, within bounds that leave the
// call time for it.
func (f *follower) pace(ctx context.Context) time.Duration {
	pace := defaultPace
	if ms := cmp.Or(f.latest.PollIntervalMs, f.latest.PollInterval); ms != nil {
		pace = time.Duration(min(max(*ms, 0), float64(longestPace.Milliseconds()))) * time.Millisecond
	}
	return max(wait.AtMostHalf(ctx, f.x.Call.Timer().AtMostAThird(pace)), shortestPace)
}

// poll asks for the task's state until it gets one that makes sense.
func (f *follower) poll(ctx context.Context) error {
	var pacer wait.Pacer
	for try := 1; ; try++ {
		data, err := f.send(ctx, f.newRequest(task.MethodGet, nil))
		var next task.State
		switch code := errorCode(err); {
		case code == jsonrpc.CodeInvalidParams || code == jsonrpc.CodeMethodNotFound:
			return fmt.Errorf("%w: %s", errForgotten, err.Error())
		case err != nil && code == 0:
			return err
		case err != nil:
		case wire.Unmarshal(data, &next) != nil || !f.makesSense(next):
			err = fmt.Errorf("it is no state of this task: %s", wire.Quote(data))
		case next.CreatedAt != "" && f.latest.CreatedAt != "" && next.CreatedAt != f.latest.CreatedAt && f.x.HasMoved():
			return fmt.Errorf("%w, and has given its ID to another", errForgotten)
		default:
			f.record(next)
			return nil
		}
		if try == maxUnusablePolls {
			return fmt.Errorf("%d polls in a row got an unusable answer; the last: %s", try, err.Error())
		}
		wait.Sleep(ctx, pacer.Next(0))
	}
}

func (f *follower) makesSense(s task.State) bool {
	return (s.TaskID == f.handle.TaskID || s.TaskID == "") && s.HasKnownStatus()
}

// record takes note of a new state. That restarts the call's timeout while the task is within
// its lifetime. After that only a change does, since a task whose worker has died says
// "working" for ever.
func (f *follower) record(next task.State) {
	if f.latest.IsFailure() { // whatever the server says later
		next.Status, next.StatusMessage = f.latest.Status, cmp.Or(next.StatusMessage, f.latest.StatusMessage)
	}
	f.lifetime = cmp.Or(next.Lifetime(), f.lifetime)
	hasNewMessage := next.StatusMessage != f.latest.StatusMessage
	if hasNewMessage || next.Status != f.latest.Status || time.Since(f.started) < f.lifetime {
		f.x.Call.Timer().Restart()
	}
	if progress := f.x.Call.Progress; progress != nil && hasNewMessage && next.StatusMessage != "" {
		progress.PushMessage(next.StatusMessage)
	}
	f.latest = next
}

// startAnswering lets the task's new questions be answered while the polls go on, so that the
// end of the task ends the questions too. It returns nil if there are none.
func (f *follower) startAnswering(ctx context.Context) <-chan outcome {
	done := make(chan outcome, 1)
	if !f.handle.IsExtension {
		// The server asks while this request is open, and answers it when the task is over.
		f.x.Client().Link.Go(func() {
			req := f.newRequest(task.MethodResult, nil)
			req.Patience = 0
			result, err := f.send(ctx, req)
			done <- outcome{result, err}
		})
		return done
	}
	questions := f.latest.InputRequests
	maps.DeleteFunc(questions, func(key string, _ mcp.InputRequest) bool { return f.asked[key] })
	for key := range questions {
		f.asked[key] = true
	}
	switch {
	case len(questions) == 0:
		return nil
	case len(f.asked) > maxQuestions:
		done <- outcome{err: fmt.Errorf("it has asked more than %d questions", maxQuestions)}
		return done
	}
	f.x.Client().Link.Go(func() {
		answers, err := ask(ctx, f.x, questions)
		if err == nil {
			_, err = f.send(ctx, f.newRequest(task.MethodUpdate, answers))
		}
		done <- outcome{err: err}
	})
	return done
}

// newRequest is called concurrently, so it reads nothing that changes.
func (f *follower) newRequest(method string, answers mcp.InputResponseMap) pool.Later {
	params := &task.Params{TaskID: f.handle.TaskID, InputResponses: answers}
	params.Meta = f.meta
	return pool.Later{Method: method, Params: params, IsHarmless: true, Patience: f.x.Call.Timer().AtMostAThird(patience)}
}

func (f *follower) send(ctx context.Context, req pool.Later) (json.RawMessage, error) {
	res, err := f.x.Send(ctx, req)
	if err != nil {
		return nil, err
	}
	return res.(*task.Reply).JSON, nil
}

// errorCode returns the code of an error with which the server answered a request about the
// task. It is zero for any other error, such as one about the session or the credentials.
func errorCode(err error) int64 {
	if f := fault.Of(err); f.IsVerdict() {
		return cmp.Or(f.RPCError.Code, -1)
	}
	return 0
}

func quote(text string) string { return `"` + wire.Quote([]byte(text)) + `"` }
