package wire

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/segmentio/encoding/json"
)

// ErrMalformed is the Error of a response that names a request but cannot be
// read, so that the request fails instead of waiting for its deadline.
var ErrMalformed = errors.New("the answer is not valid JSON-RPC, or is nested more than 1000 deep")

// Decode reads the envelope of one message, or returns nil if data is not one.
// Params and Result are not validated. Result points into data.
func Decode(data []byte) jsonrpc.Message {
	var method string
	var version, rawID, params, result, rawError []byte
	isRequest := false
	c := cursor{data: data}
	for more := c.enter('{', '}'); more; more = c.next('}') {
		switch string(c.key()) {
		case "jsonrpc":
			version = c.quoted()
		case "method":
			method, isRequest = c.text(), true
		case "id":
			rawID = c.skip()
		case "params":
			params = c.skip()
		case "result":
			result = c.skip()
		case "error":
			rawError = c.skip()
		default:
			c.skip()
		}
	}
	id, ok := decodeID(rawID)
	switch {
	case string(version) != "2.0" || !ok:
		return nil
	case isRequest && c.atEnd():
		return &jsonrpc.Request{ID: id, Method: method, Params: bytes.Clone(params)}
	case isRequest || !id.IsValid():
		return nil
	case !c.atEnd():
		return &jsonrpc.Response{ID: id, Error: ErrMalformed}
	case rawError != nil && string(rawError) != "null":
		return &jsonrpc.Response{ID: id, Error: decodeError(rawError)}
	case result == nil:
		return &jsonrpc.Response{ID: id, Error: ErrMalformed}
	}
	return &jsonrpc.Response{ID: id, Result: result}
}

func decodeID(raw []byte) (jsonrpc.ID, bool) {
	var value any // the forms that MakeID takes
	switch {
	case raw == nil || string(raw) == "null":
	case bytes.HasPrefix(raw, []byte(`"`)):
		c := cursor{data: raw}
		if value = c.text(); c.bad {
			return jsonrpc.ID{}, false
		}
	default:
		value = stdjson.Number(raw)
	}
	id, err := jsonrpc.MakeID(value)
	return id, err == nil
}

func decodeError(raw []byte) error {
	rpcErr := new(jsonrpc.Error)
	if !Valid(raw) || json.Unmarshal(raw, rpcErr) != nil {
		return ErrMalformed
	}
	return rpcErr
}

// Append appends msg to buf, on one line and without a line ending.
func Append(buf []byte, msg jsonrpc.Message) []byte {
	start := len(buf)
	buf = append(buf, `{"jsonrpc":"2.0"`...)
	switch msg := msg.(type) {
	case *jsonrpc.Request:
		buf = appendID(buf, msg.ID)
		buf = json.AppendEscape(append(buf, `,"method":`...), msg.Method, 0)
		buf = appendMember(buf, `,"params":`, msg.Params)
	case *jsonrpc.Response:
		buf = appendID(buf, msg.ID)
		if msg.Error == nil {
			buf = appendMember(buf, `,"result":`, msg.Result)
			break
		}
		rpcErr := RPCError(msg.Error)
		buf = strconv.AppendInt(append(buf, `,"error":{"code":`...), rpcErr.Code, 10)
		buf = json.AppendEscape(append(buf, `,"message":`...), rpcErr.Message, 0)
		buf = append(appendMember(buf, `,"data":`, rpcErr.Data), '}')
	}
	// In JSON a line break can only be white space. A tab is too, and unlike a
	// space it stays illegal inside a string.
	for rest := buf[start:]; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			return append(buf, '}')
		}
		rest[i] = '\t'
		rest = rest[i:]
	}
}

func appendID(buf []byte, id jsonrpc.ID) []byte {
	switch id := id.Raw().(type) {
	case int64:
		return strconv.AppendInt(append(buf, `,"id":`...), id, 10)
	case string:
		return json.AppendEscape(append(buf, `,"id":`...), id, 0)
	}
	return buf
}

func appendMember(buf []byte, prefix string, value []byte) []byte {
	if len(value) == 0 {
		return buf
	}
	return append(append(buf, prefix...), value...)
}

// RPCError returns what a peer sees of a handler's error: its text, and the
// code and data of the JSON-RPC error that it is or wraps.
func RPCError(err error) *jsonrpc.Error {
	seen := &jsonrpc.Error{Message: err.Error()}
	if inner := new(jsonrpc.Error); errors.As(err, &inner) {
		seen.Code, seen.Data = inner.Code, inner.Data
	}
	return seen
}
