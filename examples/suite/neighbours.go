package main

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The three servers that agile-metrics calls. They know nothing of clientmanager.

type (
	teamInput struct {
		Team string `json:"team"`
	}
	sprint struct {
		Name   string  `json:"name"`
		Points float64 `json:"points"`
	}
	sprintList struct {
		Sprints []sprint `json:"sprints"`
	}
	closing struct {
		Closed bool `json:"closed"`
	}
	timesheet struct {
		Hours float64 `json:"hours"`
	}
	tableList struct {
		Tables []string `json:"tables"`
	}
)

func serverWithTool[In, Out any](name, tool string, answer func(In) Out) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: name, Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: tool}, func(_ context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
		return nil, answer(in), nil
	})
	return server
}

func newScrumBoard() *mcp.Server {
	sprints := map[string][]sprint{"platform": {{"Sprint 12", 21}, {"Sprint 13", 34}, {"Sprint 14", 26}}}
	server := serverWithTool("scrum-board", "list-sprints", func(in teamInput) sprintList { return sprintList{sprints[in.Team]} })
	mcp.AddTool(server, &mcp.Tool{Name: "close-sprint"}, func(_ context.Context, req *mcp.CallToolRequest, in teamInput) (*mcp.CallToolResult, closing, error) {
		if answer, ok := req.Params.InputResponses["sure"].(*mcp.ElicitResult); ok {
			return nil, closing{Closed: answer.Action == "accept"}, nil
		}
		question := &mcp.ElicitParams{Message: "Close the sprint of team " + in.Team + "?", RequestedSchema: map[string]any{"type": "object"}}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": question}}, closing{}, nil
	})
	return server
}

func newTimeTracking() *mcp.Server {
	hours := map[string]float64{"platform": 412.5}
	return serverWithTool("time-tracking", "get-timesheet", func(in teamInput) timesheet { return timesheet{hours[in.Team]} })
}

func newSchemaExplorer() *mcp.Server {
	return serverWithTool("db-schema-explorer", "list-tables", func(struct{}) tableList {
		return tableList{[]string{"sprints", "stories", "worklogs"}}
	})
}

// serveScrumBoard serves a new scrum-board over HTTP, and returns its address.
func serveScrumBoard(addr string) (*http.Server, string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, "", err
	}
	board := newScrumBoard()
	server := &http.Server{
		Handler:           mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return board }, nil),
		ReadHeaderTimeout: 5 * time.Second,
	}
	go server.Serve(listener) //nolint:errcheck // ends at Close
	return server, listener.Addr().String(), nil
}
