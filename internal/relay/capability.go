package relay

import (
	"encoding/json"
	"errors"
	"maps"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// This file says why a caller cannot be asked, to the handler and then to the caller.

// A lack is an elicitation mode that a caller has not declared.
type lack struct{ mode, remedy string }

func (l *lack) Error() string { return l.remedy }

const noElicitation = "it has not declared the elicitation capability; give it an ElicitationHandler, " +
	"and if this server is Stateless, have it use protocol " + statelessVersion

var (
	errNoElicitation       = &lack{"form", noElicitation}
	errNoElicitationForURL = &lack{"url", noElicitation}
	errTakesNoURLs         = &lack{"url", "it takes no questions with a URL; declare Elicitation.URL in its capabilities"}
	errTakesNoForms        = &lack{"form", "it takes no forms; declare Elicitation.Form in its capabilities"}
)

// refusal returns why the caller cannot take a question, or nil.
func (c *caller) refusal(isURL bool) error {
	switch can := c.elicitation(); {
	case can == nil && isURL:
		return errNoElicitationForURL
	case can == nil:
		return errNoElicitation
	case isURL && can.URL == nil:
		return errTakesNoURLs
	case !isURL && can.Form == nil && can.URL != nil:
		return errTakesNoForms
	case c.isStateless() && c.job == nil:
		return errors.New("on protocol " + statelessVersion + ", only tools/call, resources/read and prompts/get can ask")
	}
	return nil
}

// MissingCapability returns the error that the stateless protocol has for a request whose
// handler has failed because the caller could not be asked. It returns nil for any other.
// extra goes into the error's data.
func MissingCapability(req mcp.Request, failure error, extra map[string]any) error {
	if first, ok := req.(serverRequest); !ok || first.ProtocolVersion() < statelessVersion {
		return nil
	}
	for _, l := range [...]*lack{errNoElicitation, errNoElicitationForURL, errTakesNoURLs, errTakesNoForms} {
		if errors.Is(failure, l) { // an error that hides a secret can be matched, but not unwrapped
			fields := map[string]any{"requiredCapabilities": map[string]any{"elicitation": map[string]any{l.mode: struct{}{}}}}
			maps.Copy(fields, extra)
			data, _ := json.Marshal(fields) // they are plain values
			return &jsonrpc.Error{Code: mcp.CodeMissingRequiredClientCapabilities, Message: "the caller cannot be asked: " + l.remedy, Data: data}
		}
	}
	return nil
}
