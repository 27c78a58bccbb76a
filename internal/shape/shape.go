// Package shape converts between Go values and a tool's arguments and results.
package shape

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/wire"
)

// Arguments returns args as a JSON object. Nil, a nil map and a nil pointer are
// the empty one.
func Arguments(args any) (json.RawMessage, error) {
	if v := reflect.ValueOf(args); args == nil || v.IsZero() &&
		(v.Kind() == reflect.Map || v.Kind() == reflect.Pointer || v.Type() == reflect.TypeFor[json.RawMessage]()) {
		return json.RawMessage("{}"), nil
	}
	data, err := json.Marshal(args)
	if err != nil {
		return nil, fmt.Errorf("the arguments cannot be encoded: %w", err)
	}
	if data[0] != '{' {
		return nil, fmt.Errorf("the arguments must be a JSON object, and this %T is not", args)
	}
	return data, nil
}

// Texts returns the text blocks of a result.
func Texts(res *mcp.CallToolResult) []string {
	var texts []string
	for _, block := range res.Content {
		if block, ok := block.(*mcp.TextContent); ok {
			texts = append(texts, block.Text)
		}
	}
	return texts
}

// Decode returns the value in a tool's result.
func Decode[Out any](res *mcp.CallToolResult) (Out, error) {
	var out Out
	t := reflect.TypeFor[Out]()
	if t == reflect.TypeFor[struct{}]() {
		return out, nil
	}
	if text, ok := any(&out).(*string); ok && res.StructuredContent == nil {
		if texts := Texts(res); len(texts) > 0 {
			*text = strings.Join(texts, "\n") // as plain would have it, without the round trip
			return out, nil
		}
	}
	readings, err := readingsOf(res, t)
	for _, data := range readings {
		var candidate Out
		decodeErr := unmarshal(data(), &candidate)
		if decodeErr == nil {
			return candidate, nil
		}
		if err == nil {
			err = decodeErr
		}
	}
	return out, fmt.Errorf("the tool answered, but the answer cannot be decoded into %v: %w", t, err)
}

// unmarshal keeps numbers exact where the target is an interface.
func unmarshal(data []byte, out any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(out); err != nil {
		return err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return errors.New("there is text after the JSON value")
	}
	return nil
}

// A reading is one way to see a result as JSON.
type reading func() []byte

func as(data []byte) reading { return func() []byte { return data } }

// readingsOf lists the ways in which res may hold a t, likeliest first. With
// none, it returns an error.
func readingsOf(res *mcp.CallToolResult, t reflect.Type) ([]reading, error) {
	texts := Texts(res)
	if res.StructuredContent == nil {
		if len(texts) == 0 && len(res.Content) > 0 {
			return nil, errors.New("it has neither text nor structured content")
		}
		return textReadings(texts, t)
	}
	data, ok := res.StructuredContent.(json.RawMessage)
	if !ok {
		var err error
		if data, err = json.Marshal(res.StructuredContent); err != nil {
			return nil, err
		}
	}
	if string(data) == "null" && len(texts) > 0 {
		return textReadings(texts, t)
	}
	readings := jsonReadings(data, t)
	if isText(t) && len(texts) > 0 {
		readings = append(readings, plain(texts))
	}
	return readings, nil
}

// jsonReadings allows for the {"result": ...} in which Python servers wrap
// whatever is not an object.
func jsonReadings(data []byte, t reflect.Type) []reading {
	inner := wire.SoleMember(data, "result")
	switch target := indirect(t); {
	case inner == nil, target.Kind() == reflect.Interface, t == reflect.TypeFor[json.RawMessage]():
		return []reading{as(data)}
	case target.Kind() == reflect.Map, decodesItself(target), hasResultField(target):
		return []reading{as(data), as(inner)}
	}
	return []reading{as(inner)}
}

func textReadings(texts []string, t reflect.Type) ([]reading, error) {
	target := indirect(t)
	if isText(t) {
		if t.PkgPath() != "" && len(texts) == 1 && strings.HasPrefix(texts[0], `"`) {
			return []reading{as([]byte(texts[0])), plain(texts)}, nil // a named type, sent as JSON
		}
		return []reading{plain(texts)}, nil
	}
	var readings []reading
	if len(texts) == 1 {
		readings = jsonReadings([]byte(texts[0]), t)
	}
	// Older Python servers send a list as one block for each element.
	switch {
	case isList(target):
		readings = append(readings, list(texts, isText(target.Elem())))
	case target.Kind() == reflect.Interface && len(texts) > 1:
		readings = append(readings, list(texts, false))
	case len(texts) == 0 && (t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface):
		readings = append(readings, as([]byte("null")))
	}
	if data := soleJSON(texts); data != nil {
		readings = append(readings, jsonReadings(data, t)...)
	}
	if len(readings) == 0 {
		return nil, fmt.Errorf("it has %d text blocks, and no single one is the JSON", len(texts))
	}
	return readings, nil
}

// soleJSON finds the one block of JSON among several of prose.
func soleJSON(texts []string) (found []byte) {
	if len(texts) < 2 {
		return nil
	}
	for _, text := range texts {
		if data := []byte(text); json.Valid(data) {
			if found != nil {
				return nil
			}
			found = data
		}
	}
	return found
}

func plain(texts []string) reading {
	return func() []byte {
		data, _ := json.Marshal(strings.Join(texts, "\n")) // a string always encodes
		return data
	}
}

func list(texts []string, ofText bool) reading {
	return func() []byte {
		elements := make([][]byte, len(texts))
		for i, text := range texts {
			if elements[i] = []byte(text); ofText || !json.Valid(elements[i]) {
				elements[i] = plain(texts[i : i+1])()
			}
		}
		return fmt.Appendf(nil, "[%s]", bytes.Join(elements, []byte(",")))
	}
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func isText(t reflect.Type) bool {
	t = indirect(t)
	return t.Kind() == reflect.String && t != reflect.TypeFor[json.Number]()
}

func isList(t reflect.Type) bool {
	return (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() != reflect.Uint8
}

func decodesItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

func hasResultField(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if strings.EqualFold(name, "result") || name == "" && strings.EqualFold(field.Name, "result") {
			return true
		}
	}
	return false
}
