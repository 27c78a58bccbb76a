package task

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
	"github.com/mcp-suite/clientmanager/internal/progress"
	"github.com/mcp-suite/clientmanager/internal/wait"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

const (
	defaultPace  = time.Second
	shortestPace = 100 * time.Millisecond
	longestPace  = 30 * time.Second

	// A request that has no answer after this long is made again, with twice the time.
	firstPatience = 15 * time.Second

	maxUnusablePolls = 8      // in a row
	maxQuestions     = 10_000 // of one task, whose keys must be remembered
)

// ErrUnfinished is matched by the error of a call that ended before its task did.
var ErrUnfinished = errors.New("the task had not finished")

var errForgotten = errors.New("the server has forgotten the task")

// A Host is the call that a task belongs to.
type Host interface {
	// Request makes one request about the task. The error is a *fault.Fault, and gone
	// says that no later request can reach the server either.
	Request(ctx context.Context, method string, params *Params) (result json.RawMessage, gone bool, err error)
	// HasMoved reports whether the requests go to another session than the one that started the task.
	HasMoved() bool
	// Cancel tells the server that nobody waits for the task. It returns at once.
	Cancel()
	// Answer puts questions to the user's handlers.
	Answer(context.Context, mcp.InputRequestMap) (mcp.InputResponseMap, error)
	// Go runs f in a goroutine that need not end with the call.
	Go(f func())
}

// A follower is the state of one Follow.
type follower struct {
	host        Host
	timer       *wait.Timer
	progress    *progress.Callback
	id          string
	isExtension bool

	latest state
	asked  map[string]bool // the keys of the questions that have gone to a handler
}

// Follow polls a task until it is over, and returns the result of its tool call. If it gives
// up before that, it cancels the task. timer limits the call, and onProgress may be nil.
//
// The error is a *fault.Fault. It is Answered if the task itself failed with a JSON-RPC error.
// No other has a kind on which a call is sent again.
func Follow(ctx context.Context, handle *Handle, host Host, timer *wait.Timer, onProgress *progress.Callback) (json.RawMessage, error) {
	f := &follower{host: host, timer: timer, progress: onProgress, id: handle.TaskID, isExtension: handle.isExtension, asked: map[string]bool{}}
	f.record(handle.state)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result, err := f.run(ctx)
	if err == nil {
		return result, checkResult(result)
	}
	if !f.latest.isOver() && !errors.Is(err, errForgotten) {
		host.Cancel()
	}
	cause := fault.Of(err)
	if cause.Kind == fault.Answered && f.latest.isOver() {
		return nil, &fault.Fault{Kind: fault.Answered, Err: cause.Err, RPCError: cause.RPCError}
	}
	return nil, &fault.Fault{Err: fmt.Errorf("task %s: %w", quote(f.id), cause.Err), Stderr: cause.Stderr}
}

// An outcome is how the answering of a task's questions ended.
type outcome struct {
	result json.RawMessage // the task's, if that came with it
	err    error
}

func (f *follower) run(ctx context.Context) (json.RawMessage, error) {
	var answering <-chan outcome // nil unless questions are being answered
	var answered outcome
	for !f.latest.isOver() {
		if f.latest.Status == inputRequired && answering == nil {
			if answered.err != nil { // and the task has not gone on without the answer
				return nil, answered.err
			}
			answering = f.startAnswering(ctx)
		}
		select {
		case answered = <-answering:
			if answered.result != nil {
				return answered.result, nil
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
	return f.collect(ctx)
}

// pace returns the pause before the next poll: the server's, within bounds that leave the
// call time for it.
func (f *follower) pace(ctx context.Context) time.Duration {
	pace := defaultPace
	if ms := cmp.Or(f.latest.PollIntervalMs, f.latest.PollInterval); ms != nil {
		pace = time.Duration(min(max(*ms, 0), float64(longestPace.Milliseconds()))) * time.Millisecond
	}
	return max(wait.AtMostHalf(ctx, f.withinLimit(pace)), shortestPace)
}

// withinLimit returns d, or a third of the call's timeout if that is less.
func (f *follower) withinLimit(d time.Duration) time.Duration {
	if limit := f.timer.Limit(); limit > 0 {
		return min(d, limit/3)
	}
	return d
}

// poll asks for the task's state until it gets one that makes sense.
func (f *follower) poll(ctx context.Context) error {
	var pacer wait.Pacer
	for try := 1; ; try++ {
		data, err := f.request(ctx, methodGet, nil, f.withinLimit(firstPatience))
		var next state
		switch code := errorCode(err); {
		case code == jsonrpc.CodeInvalidParams || code == jsonrpc.CodeMethodNotFound:
			return fmt.Errorf("%w: %s", errForgotten, err.Error())
		case err != nil && code == 0:
			return err
		case err != nil:
		case wire.Unmarshal(data, &next) != nil || !f.makesSense(next):
			err = fmt.Errorf("it is no state of this task: %s", wire.Quote(data))
		case next.CreatedAt != "" && f.latest.CreatedAt != "" && next.CreatedAt != f.latest.CreatedAt && f.host.HasMoved():
			return fmt.Errorf("%w, and has given its ID to another", errForgotten)
		default:
			f.timer.Restart()
			f.record(next)
			return nil
		}
		if try == maxUnusablePolls {
			return fmt.Errorf("%d polls in a row got an unusable answer; the last: %s", try, err.Error())
		}
		wait.Sleep(ctx, pacer.Next(0))
	}
}

func (f *follower) makesSense(s state) bool {
	return (s.TaskID == f.id || s.TaskID == "") && (s.isOver() || s.Status == working || s.Status == inputRequired)
}

func (f *follower) record(next state) {
	if f.progress != nil && next.StatusMessage != "" && next.StatusMessage != f.latest.StatusMessage {
		f.progress.PushMessage(next.StatusMessage)
	}
	f.latest = next
}

// startAnswering lets the task's new questions be answered while the polls go on, so that the
// end of the task ends the questions too. It returns nil if there are none.
func (f *follower) startAnswering(ctx context.Context) <-chan outcome {
	done := make(chan outcome, 1)
	if !f.isExtension {
		// The server asks while this request is open, and answers it when the task is over.
		f.host.Go(func() {
			result, err := f.request(ctx, methodResult, nil, -1)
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
	f.host.Go(func() {
		answers, err := f.host.Answer(ctx, questions)
		if err == nil {
			_, err = f.request(ctx, methodUpdate, answers, f.withinLimit(firstPatience))
		}
		done <- outcome{err: err}
	})
	return done
}

// collect returns the result of a task that is over.
func (f *follower) collect(ctx context.Context) (json.RawMessage, error) {
	if f.isExtension && f.latest.Result == nil && f.latest.Error == nil {
		// A handle may say that the task is over, and leave the rest to the first poll.
		if err := f.poll(ctx); err != nil {
			return nil, err
		}
	}
	switch s := f.latest; {
	case s.Status == cancelled:
		return nil, fmt.Errorf("the server has cancelled it: %s", quote(s.StatusMessage))
	case !f.isExtension:
	case s.Error != nil:
		return nil, &fault.Fault{Kind: fault.Answered, Err: s.Error, RPCError: s.Error}
	case s.Result == nil || string(s.Result) == "null":
		return nil, fmt.Errorf("it has %s, without a result or an error: %s", s.Status, quote(s.StatusMessage))
	default:
		return s.Result, nil
	}
	result, err := f.request(ctx, methodResult, nil, f.withinLimit(firstPatience))
	if errorCode(err) == jsonrpc.CodeInvalidParams { // is it the tool's error, or has the task just expired?
		return nil, cmp.Or(f.poll(ctx), err)
	}
	return result, err
}

// checkResult refuses a result on which the tool would be called again, or that is no answer.
func checkResult(result json.RawMessage) error {
	if wire.Text(member(result, "resultType")) == inputRequired || HandleIn(result, false) != nil {
		return fault.New(fault.Other, "the result of a task is not a finished one: %s", wire.Quote(result))
	}
	return nil
}

// request makes a request about the task, and repeats it until the server answers, which is
// harmless. patience is how long the first try may take, and is negative for no limit.
// It is called concurrently, so it reads nothing that changes.
func (f *follower) request(ctx context.Context, method string, answers mcp.InputResponseMap, patience time.Duration) (json.RawMessage, error) {
	var pacer wait.Pacer
	var trouble error
	for ctx.Err() == nil {
		limited, cancel := wait.WithLimit(ctx, patience)
		result, gone, err := f.host.Request(limited, method, &Params{TaskID: f.id, InputResponses: answers})
		if limited.Err() != nil && patience > 0 {
			patience *= 2
		}
		cancel()
		switch {
		case err == nil, errorCode(err) != 0, errors.Is(err, wire.ErrTooLarge):
			return result, err
		case ctx.Err() != nil:
		case gone:
			return nil, err
		default:
			trouble = err
			wait.Sleep(ctx, pacer.Next(fault.Of(err).RetryAfter))
		}
	}
	if trouble != nil {
		return nil, fmt.Errorf("%w: %w, as far as is known; %s had failed: %s", fault.Interrupted(ctx), ErrUnfinished, method, trouble.Error())
	}
	return nil, fmt.Errorf("%w: %w", fault.Interrupted(ctx), ErrUnfinished)
}

// errorCode returns the code of an error with which the server answered a request about the
// task. It is zero for any other error, such as one about the session or the credentials.
func errorCode(err error) int64 {
	if err == nil {
		return 0
	}
	f := fault.Of(err)
	if f.Kind != fault.Answered || f.RPCError == nil || f.BlamesSession || f.RefusesCredentials() || f.MayPass() {
		return 0
	}
	return cmp.Or(f.RPCError.Code, -1)
}

func quote(text string) string { return `"` + wire.Quote([]byte(text)) + `"` }
