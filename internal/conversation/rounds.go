package conversation

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/client"
	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/task"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

const (
	maxRounds      = 10
	maxEmptyRounds = 3 // in which a busy server asks for nothing, and only puts the call off
)

// makeRounds makes a request, and repeats it with the user's answers for as long as
// the result says input_required. If the result is a task, it follows that.
//
// The SDK has such a loop, but it goes round again whenever a result has the key
// inputRequests, even a finished one. That would run a tool twice.
func makeRounds(ctx context.Context, x *pool.Exchange, params mcp.Params) (mcp.Result, error) {
	res, err := x.SendFirst(ctx, params)
	for round, empty := 1, 0; err == nil; round++ {
		if handle, ok := res.(*task.Handle); ok {
			x.Begin()
			return followTask(ctx, x, params, handle)
		}
		questions, state, needed := client.InputNeeded(res)
		if !needed || x.Client().LeavesInputToCaller() {
			return res, nil
		}
		x.Begin()
		if len(questions) == 0 && state == "" {
			empty++
		}
		if round == maxRounds || empty == maxEmptyRounds {
			return nil, fault.New(fault.Other, "the server still asks for another round after %d", round)
		}
		var answers mcp.InputResponseMap
		if answers, err = ask(ctx, x, questions); err == nil {
			res, err = x.Send(ctx, pool.Later{Method: x.Method(), Params: withAnswers(params, answers, state)})
		}
	}
	return nil, err
}

// ask puts questions to the user's handlers. It returns when ctx ends, even if they do not.
func ask(ctx context.Context, x *pool.Exchange, questions mcp.InputRequestMap) (mcp.InputResponseMap, error) {
	defer x.Cause.Ask()()
	var answers mcp.InputResponseMap
	var err error
	if !wait.RunUntil(ctx, func() { answers, err = x.Client().Answer(ctx, x.Header(), questions) }) {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, fault.New(fault.Other, "the server asked for input: %w", err)
	}
	return answers, nil
}

func withAnswers(params mcp.Params, answers mcp.InputResponseMap, state string) mcp.Params {
	switch params := params.(type) {
	case *mcp.CallToolParams:
		next := *params
		next.InputResponses, next.RequestState = answers, state
		return &next
	case task.ToolCall:
		params.CallToolParams = withAnswers(params.CallToolParams, answers, state).(*mcp.CallToolParams)
		return params
	case *mcp.ReadResourceParams:
		next := *params
		next.InputResponses, next.RequestState = answers, state
		return &next
	case *mcp.GetPromptParams:
		next := *params
		next.InputResponses, next.RequestState = answers, state
		return &next
	}
	return params
}
