package wire

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// An Event is a server-sent event.
type Event struct {
	Name string
	Data []byte
}

// Message returns the JSON-RPC message in e, or nil if it holds none.
func (e Event) Message() jsonrpc.Message {
	if e.Name != "" && e.Name != "message" {
		return nil
	}
	return Decode(e.Data)
}

// An EventReader reads a text/event-stream.
type EventReader struct {
	LastID string        // of the last complete event that had one
	Retry  time.Duration // how long the server asks a client to wait before resuming

	lines lineReader
}

// NewEventReader returns a reader of events with up to limit bytes of data, or
// any amount if limit is negative.
func NewEventReader(r io.Reader, limit int) *EventReader {
	return &EventReader{lines: newLineReader(r, limit, 1<<10)}
}

// Next returns the next event that has data.
func (r *EventReader) Next() (Event, error) {
	var event Event
	id := r.LastID
	for {
		line, err := r.lines.next()
		if errors.Is(err, io.EOF) && Valid(event.Data) {
			return event, nil // some servers leave out the last blank line
		}
		if err != nil {
			return Event{}, err
		}
		if len(line) == 0 {
			if r.LastID = id; len(event.Data) > 0 {
				r.lines.release()
				return event, nil
			}
			event = Event{}
		}
		field, value, _ := bytes.Cut(bytes.TrimPrefix(line, bom), []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "event":
			event.Name = string(value)
		case "id":
			id = string(value)
		case "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 31); err == nil {
				r.Retry = time.Duration(ms) * time.Millisecond
			}
		case "data":
			if len(event.Data) > 0 {
				event.Data = append(event.Data, '\n')
			}
			if r.lines.exceeds(len(event.Data) + len(value)) {
				return Event{}, TooLarge(r.lines.limit)
			}
			event.Data = append(event.Data, value...)
		}
	}
}
