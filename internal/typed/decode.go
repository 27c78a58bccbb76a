package typed

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Decode returns the value in a tool's result.
//
// A result can often be read as JSON in several ways. Decode takes the first
// reading that fills something in an Out. If none does, it is as lenient as
// encoding/json, but only with JSON that is certain to be the answer.
func Decode[Out any](res *mcp.CallToolResult) (Out, error) {
	d := decodeResult[Out](res)
	if d.err != nil {
		return d.value, fmt.Errorf("the tool answered, but the answer cannot be decoded into %v: %w; the answer was %s",
			reflect.TypeFor[Out](), locate(d.err, d.data, reflect.TypeFor[Out]()), describeAnswer(res))
	}
	return d.value, nil
}

// IgnoresResult reports whether t is a struct with no fields, by which a caller says
// that any answer will do.
func IgnoresResult(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 0 && !reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

// A decoding is the outcome of an attempt to find an Out.
type decoding[Out any] struct {
	value Out
	data  []byte // the JSON that gave the value or the error, or nil if none was needed
	fit   fit
	err   error
}

func decodeResult[Out any](res *mcp.CallToolResult) decoding[Out] {
	if IgnoresResult(reflect.TypeFor[Out]()) {
		return decoding[Out]{fit: filled}
	}
	texts := Texts(res)
	if len(texts) > 1 && !IsText(reflect.TypeFor[Out]()) {
		// A tool may answer in JSON and attach a file. Then the file is no part of the value.
		if own := textsOf(res, false); len(own) < len(texts) && slices.ContainsFunc(own, isJSON) {
			if d := decodeWithTexts[Out](res, own); d.fit == filled {
				return d
			}
		}
	}
	return decodeWithTexts[Out](res, texts)
}

func isJSON(text string) bool { return json.Valid([]byte(text)) }

func decodeWithTexts[Out any](res *mcp.CallToolResult, texts []string) decoding[Out] {
	structured, err := structuredJSON(res)
	switch {
	case err != nil:
		return decoding[Out]{err: err}
	case structured != nil:
		// Content is nil if the object was gathered from a result that does not
		// follow the protocol. It may well be the server's way to report a failure.
		return decodeStructured[Out](structured, texts, res.Content != nil)
	case len(texts) == 0 && len(res.Content) > 0:
		return decoding[Out]{err: errors.New("it has neither text nor structured content")}
	case len(texts) == 0 && res.StructuredContent != nil && CanBeNil(reflect.TypeFor[Out]()):
		return decoding[Out]{fit: filled} // the structured content is null
	}
	return decodeTexts[Out](texts)
}

// decodeStructured decodes structured content, and turns to the text beside it
// if that content has nothing for an Out.
func decodeStructured[Out any](structured []byte, texts []string, certain bool) decoding[Out] {
	t := reflect.TypeFor[Out]()
	readings := jsonReadings(structured, t, certain)
	d := decodeBest[Out](readings)
	switch {
	case d.fit == filled, len(texts) == 0:
		return d
	case IsText(t), wrapsText(structured, texts):
		return decodeTexts[Out](texts)
	case d.err != nil && slices.ContainsFunc(readings, func(r reading) bool { return fitOf(r.data(), t) == filled }):
		return d // the data is there with the wrong type, and the text must not hide that
	}
	if fromText := decodeBest[Out](jsonReadings(soleJSON(texts), t, false)); fromText.fit == filled {
		return fromText
	}
	return d
}

func decodeTexts[Out any](texts []string) decoding[Out] {
	var out Out
	if text, ok := any(&out).(*string); ok {
		*text = strings.Join(texts, "\n") // the same as plainText, without the round trip through JSON
		return decoding[Out]{value: out, fit: filled}
	}
	readings := textReadings(texts, reflect.TypeFor[Out]())
	if len(readings) == 0 {
		return decoding[Out]{err: fmt.Errorf("it has %d text blocks, and no single one is the JSON", len(texts))}
	}
	return decodeBest[Out](readings)
}

// decodeBest returns the first reading that fills an Out, or else the first that
// decodes, or else the first error.
func decodeBest[Out any](readings []reading) (best decoding[Out]) {
	for i, r := range readings {
		d := decodeReading[Out](r)
		if d.fit == filled {
			return d
		}
		if i == 0 || best.err != nil && d.err == nil {
			best = d
		}
	}
	return best
}

func decodeReading[Out any](r reading) decoding[Out] {
	var out Out
	data := r.data()
	if err := Unmarshal(data, &out); err != nil {
		return decoding[Out]{data: data, err: err}
	}
	found := filled
	if !holdsData(reflect.ValueOf(&out).Elem()) {
		found = fitOf(data, reflect.TypeFor[Out]()) // slower, but it tells {"count":0} from {"other":1}
	}
	if found == ignored && !r.certain {
		return decoding[Out]{err: errors.New("it has none of the fields of that type")}
	}
	if found == ignored && reportsFailure(data) {
		return decoding[Out]{err: errors.New("it has none of the fields of that type, and looks like a failure")}
	}
	return decoding[Out]{value: out, data: data, fit: found}
}
