package wire

import (
	"bytes"
	"errors"
	"io"
	"regexp"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// A MessageReader reads newline-delimited messages from a stream that other
// output may share.
type MessageReader struct {
	lines   lineReader
	noise   func(line []byte)
	batch   []jsonrpc.Message
	started bool // a message has been read
}

// NewMessageReader returns a reader of messages up to limit bytes long, or of
// any length if limit is negative. It hands every other line to noise.
func NewMessageReader(r io.Reader, limit int, noise func(line []byte)) *MessageReader {
	return &MessageReader{lines: newLineReader(r, limit, 16<<10), noise: noise}
}

// Next returns the next message, which is valid until the following call.
func (m *MessageReader) Next() (jsonrpc.Message, error) {
	for len(m.batch) == 0 {
		line, err := m.lines.next()
		if err != nil {
			return nil, err
		}
		if m.lines.exceeds(len(line)) {
			return nil, TooLarge(m.lines.limit)
		}
		text := undecorate(line)
		if msg := m.decode(text); msg != nil {
			m.started = true
			return msg, nil
		}
		if m.batch = decodeBatch(text); m.batch == nil && len(text) > 0 {
			m.noise(line)
		}
	}
	msg := m.batch[0]
	m.batch = m.batch[1:]
	return msg, nil
}

// decode lets a banner without a line ending run into the first message. Later
// on, text ahead of a message marks a log line that merely quotes one.
func (m *MessageReader) decode(line []byte) jsonrpc.Message {
	if i := bytes.IndexByte(line, '{'); i > 0 && !m.started {
		resp, ok := Decode(line[i:]).(*jsonrpc.Response)
		if !ok || errors.Is(resp.Error, ErrMalformed) {
			return nil
		}
		m.noise(line[:i])
		return resp
	}
	return Decode(line)
}

func decodeBatch(line []byte) (batch []jsonrpc.Message) {
	c := cursor{data: line}
	for more := c.enter('[', ']'); more; more = c.next(']') {
		msg := Decode(c.skip())
		if msg == nil {
			return nil
		}
		batch = append(batch, msg)
	}
	if !c.atEnd() {
		return nil
	}
	return batch
}

var (
	bom = []byte("\ufeff")
	// terminalCode matches colour, cursor and window-title sequences.
	terminalCode = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a]*\a|\(B)`)
)

// undecorate removes what a terminal would not show. JSON cannot hold a raw
// escape character, so no message is changed.
func undecorate(line []byte) []byte {
	if bytes.IndexByte(line, '\x1b') >= 0 {
		line = terminalCode.ReplaceAll(line, nil)
	}
	return bytes.TrimSpace(bytes.TrimPrefix(line, bom))
}
