package client

import (
	"context"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

const (
	maxRounds      = 10
	maxEmptyRounds = 3  // in which a busy server asks for nothing, and only puts the call off
	maxHandlers    = 16 // that answer one round's questions at once
)

// withInput makes a request, and repeats it with the user's answers for as long
// as the result says input_required.
//
// The SDK has such a loop, but it goes round again whenever a result has the key
// inputRequests, even a finished one. That would run a tool twice.
func (c *Client) withInput(ctx context.Context, a *transport.Attempt, params mcp.Params) (mcp.Result, error) {
	for round, empty := 1, 0; ; round++ {
		res, err := c.carrier.roundTrip(ctx, a, params)
		if err != nil {
			return nil, err
		}
		questions, state, needed := inputNeeded(res)
		if !needed || c.leavesInputToCaller() {
			return res, nil
		}
		if len(questions) == 0 && state == "" {
			empty++
		}
		if round == maxRounds || empty == maxEmptyRounds {
			return nil, fault.New(fault.Other, "the server still asks for another round after %d", round)
		}
		// A handler must not hold the call past its deadline.
		var answers mcp.InputResponseMap
		var answerErr error
		handlerCtx, answered := c.forHandler(ctx, a.Header), a.Call.Ask()
		returned := wait.RunUntil(ctx, func() { answers, answerErr = c.answerAll(handlerCtx, questions) })
		answered()
		if !returned {
			return nil, ctx.Err()
		}
		if answerErr != nil {
			return nil, fault.New(fault.Other, "the server asked for input: %w", answerErr)
		}
		params = withAnswers(params, answers, state)
	}
}

func (c *Client) leavesInputToCaller() bool {
	o := c.config.Options
	return o != nil && o.MultiRoundTrip != nil && o.MultiRoundTrip.Disabled
}

func inputNeeded(res mcp.Result) (questions mcp.InputRequestMap, state string, needed bool) {
	switch res := res.(type) {
	case *mcp.CallToolResult:
		return res.InputRequests, res.RequestState, res.NeedsInput()
	case *mcp.ReadResourceResult:
		return res.InputRequests, res.RequestState, res.NeedsInput()
	case *mcp.GetPromptResult:
		return res.InputRequests, res.RequestState, res.NeedsInput()
	}
	return nil, "", false
}

func withAnswers(params mcp.Params, answers mcp.InputResponseMap, state string) mcp.Params {
	switch params := params.(type) {
	case *mcp.CallToolParams:
		next := *params
		next.InputResponses, next.RequestState = answers, state
		return &next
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

func (c *Client) answerAll(ctx context.Context, questions mcp.InputRequestMap) (mcp.InputResponseMap, error) {
	var mu sync.Mutex
	answers := mcp.InputResponseMap{}
	handlers, ctx := errgroup.WithContext(ctx)
	handlers.SetLimit(maxHandlers)
	for key, question := range questions {
		handlers.Go(func() error {
			answer, err := c.answer(ctx, question)
			if err != nil {
				return fmt.Errorf("%q: %w", key, err)
			}
			mu.Lock()
			defer mu.Unlock()
			answers[key] = answer
			return nil
		})
	}
	return answers, handlers.Wait()
}

// answer puts a question to the user's handler, as if the server had sent it as a request.
//
//nolint:staticcheck // deprecated features still work
func (c *Client) answer(ctx context.Context, question mcp.InputRequest) (mcp.InputResponse, error) {
	var res mcp.Result
	err := ctx.Err()
	if err != nil {
		return nil, err
	}
	switch params := question.(type) {
	case *mcp.ElicitParams:
		res, err = c.handle(ctx, "elicitation/create", &mcp.ElicitRequest{Session: c.sdk.Load(), Params: params})
	case *mcp.CreateMessageWithToolsParams:
		res, err = c.handle(ctx, "sampling/createMessage", &mcp.CreateMessageWithToolsRequest{Session: c.sdk.Load(), Params: params})
	case *mcp.ListRootsParams:
		res, err = c.handle(ctx, "roots/list", &mcp.ListRootsRequest{Session: c.sdk.Load(), Params: params})
	}
	answer, ok := res.(mcp.InputResponse)
	if err == nil && !ok {
		err = fmt.Errorf("no handler answered the %T", question)
	}
	return answer, err
}
