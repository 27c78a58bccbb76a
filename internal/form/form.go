// Package form reads the schema of a question's form, and holds an answer to it.
//
// The protocol allows only flat fields of one plain type each, and the SDK refuses any other
// form. Real servers send whatever their libraries make of a model, such as references and unions.
package form

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A Form is a question's schema, with its references replaced by what they refer to.
type Form struct {
	given    any
	decoded  object // from given
	schema   object // decoded, without references
	resolved *jsonschema.Resolved
}

type object = map[string]any

// IsForm reports whether a question asks for the fields of a form, and not for a visit to a URL.
func IsForm(question *mcp.ElicitParams) bool {
	return question.Mode == "form" || question.Mode == "" && question.URL == ""
}

// Read returns the form that a schema describes. A nil schema allows any answer.
func Read(schema any) (*Form, error) {
	var root object
	if err := convert(schema, &root); err != nil {
		return nil, fmt.Errorf("the form is no JSON Schema: %w", err)
	}
	in := inliner{root: root}
	f := &Form{given: schema, decoded: root, schema: in.schema(root)}
	if in.inlined > maxInlined {
		return nil, errors.New("the references of the form make it too large")
	}
	if kind, ok := f.schema["type"].(string); ok && kind != "object" {
		return nil, fmt.Errorf("the form must be of type object, and is of type %.20q", kind)
	}
	var parsed jsonschema.Schema
	err := convert(f.schema, &parsed)
	if err == nil {
		f.resolved, err = parsed.Resolve(nil)
	}
	if err != nil {
		return nil, fmt.Errorf("the form is no JSON Schema: %w", err)
	}
	return f, nil
}

func convert(from, to any) error {
	data, err := json.Marshal(from)
	return errors.Join(err, json.Unmarshal(data, to))
}

// Check returns the answer with the form's defaults filled in, or says why it does not fit.
func (f *Form) Check(answer *mcp.ElicitResult) (*mcp.ElicitResult, error) {
	if answer.Action != "accept" {
		return answer, nil
	}
	checked := *answer
	checked.Content = object{}
	maps.Copy(checked.Content, answer.Content)
	err := f.resolved.Validate(checked.Content)
	if err != nil { // null may stand for a field that was left empty
		maps.DeleteFunc(checked.Content, func(_ string, value any) bool { return value == nil })
		if f.resolved.Validate(checked.Content) == nil {
			err = nil
		}
	}
	switch {
	case err != nil && answer.Content == nil: // the SDK leaves this one for the server to judge
		return answer, nil
	case err != nil:
		return nil, err
	}
	return &checked, f.resolved.ApplyDefaults(&checked.Content)
}

// emptyAnswer is encoded with "content":{}, which the SDK would leave out and some servers require.
type emptyAnswer struct {
	*mcp.ElicitResult
	Content struct{} `json:"content"`
}

// Sendable returns the result to send for one that a handler has given.
func Sendable(res mcp.Result) mcp.Result {
	if answer, _ := res.(*mcp.ElicitResult); answer != nil && answer.Action == "accept" && answer.Content != nil && len(answer.Content) == 0 {
		return &emptyAnswer{ElicitResult: answer}
	}
	return res
}
