package form_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager/internal/form"
)

// model is a form as pydantic and zod write one.
const model = `{"$schema":"http://json-schema.org/draft-04/schema#","type":"object","required":["size","why"],
	"$defs":{"Size":{"type":"string","enum":["S","L"],"title":"Size"}},
	"properties":{
		"size":{"$ref":"#/$defs/Size","title":"Which size?"},
		"why":{"anyOf":[{"type":"string"},{"type":"null"}]},
		"note":{"anyOf":[{"type":"string","format":"uuid"},{"type":"null"}],"default":null},
		"count":{"type":["integer","null"],"default":1},
		"mail":{"type":"string","pattern":"^(?!a)"},
		"default":{"anyOf":[{"const":"a"},{"const":"b"}]}}}`

func read(t testing.TB, schema string) *form.Form {
	f, err := form.Read(json.RawMessage(schema))
	require.NoError(t, err)
	return f
}

func accept(t *testing.T, content string) *mcp.ElicitResult {
	answer := &mcp.ElicitResult{Action: "accept"}
	require.NoError(t, json.Unmarshal([]byte(content), &answer.Content))
	return answer
}

func encode(t *testing.T, value any) string {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

func TestAnswerIsHeldToItsForm(t *testing.T) {
	for content, want := range map[string]string{
		`{"size":"S","why":null}`:                      `{"size":"S","why":null,"count":1}`,
		`{"size":"S","why":"a","mail":null,"count":2}`: `{"size":"S","why":"a","count":2}`,
		`null`:                                 `null`,
		`{"size":"M","why":null}`:              ``,
		`{"size":"S","why":7}`:                 ``,
		`{"size":"S","why":"a","default":"c"}`: ``,
		`{"size":null,"why":"a"}`:              ``,
		`{}`:                                   ``,
	} {
		answer, err := read(t, model).Check(accept(t, content))
		if want == "" {
			assert.Error(t, err, content)
		} else if assert.NoError(t, err, content) {
			assert.JSONEq(t, want, encode(t, answer.Content))
		}
	}
}

func TestPlainFormHasOneTypeForEachField(t *testing.T) {
	plain := read(t, model).Plain()
	assert.JSONEq(t, `{"type":"object","required":["size"],"properties":{
		"size":{"type":"string","enum":["S","L"],"title":"Which size?"}, "why":{"type":"string"}, "note":{"type":"string"},
		"count":{"type":"integer","default":1}, "mail":{"type":"string"}, "default":{"type":"string","enum":["a","b"]}}}`, encode(t, plain.Schema))
	assert.Empty(t, plain.Intricate)
	assert.Equal(t, accept(t, `{"size":"S","why":null}`), plain.Restore(accept(t, `{"size":"S"}`)))

	const ordered = `{"properties":{"b":{"type":"array","items":{"type":"string"}},"a":{"type":"boolean"}}}`
	plain = read(t, ordered).Plain()
	assert.Equal(t, ordered, encode(t, plain.Schema))
	assert.Equal(t, []string{"b"}, plain.Intricate)
}

func TestReferencesCannotAskForEndlessWork(t *testing.T) {
	_, err := read(t, `{"$ref":"#","allOf":[{"$ref":"#"}],"properties":{"a":{"$ref":"#/properties/a"}}}`).Check(accept(t, `{"a":1}`))
	require.NoError(t, err)

	var doubling []string
	for n := range 60 {
		doubling = append(doubling, fmt.Sprintf(`"%d":{"allOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]}`, n, n+1))
	}
	_, err = form.Read(json.RawMessage(`{"$ref":"#/$defs/0","$defs":{` + strings.Join(doubling, ",") + `}}`))
	assert.ErrorContains(t, err, "too large")
}

func FuzzRead(f *testing.F) {
	f.Add(model, `{"size":"S"}`)
	f.Add(`{"required":[{}],"properties":{"a":{"format":{},"type":[[]],"enum":[[],null],"anyOf":[true]}}}`, `{"a":[]}`)
	f.Fuzz(func(t *testing.T, schema, content string) {
		read, err := form.Read(json.RawMessage(schema))
		answer := &mcp.ElicitResult{Action: "accept"}
		if err != nil || json.Unmarshal([]byte(content), &answer.Content) != nil {
			return
		}
		plain := read.Plain()
		assert.True(t, json.Valid([]byte(encode(t, plain.Schema))))
		_, _ = read.Check(plain.Restore(answer)) // it must not panic
	})
}
