package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
)

// ErrTooLarge is matched by the error for a message over the limit.
var ErrTooLarge = errors.New("a message is larger than MaxMessageBytes")

// TooLarge returns the error for a message over limit.
func TooLarge(limit int) error { return fmt.Errorf("%w (%d)", ErrTooLarge, limit) }

// framing is what a line may hold beside its message: a field name, a line ending.
const framing = len("data: \r\n")

// large holds grown buffers between long lines, so that a busy reader does not
// grow a new one each time and an idle reader keeps none.
var large sync.Pool

// A lineReader splits a stream into lines of bounded length.
type lineReader struct {
	r          io.Reader
	limit      int // on a message; none if negative
	small, buf []byte
	start, end int // buf[start:end] is unread
	err        error
}

func newLineReader(r io.Reader, limit, size int) lineReader {
	buf := make([]byte, size)
	return lineReader{r: r, limit: limit, small: buf, buf: buf}
}

func (l *lineReader) exceeds(n int) bool { return l.limit >= 0 && n > l.limit }

// next returns a line without its ending, valid until the following call. A
// last line needs no ending if the stream ends cleanly.
func (l *lineReader) next() ([]byte, error) {
	l.release()
	for searched := 0; ; {
		unread := l.buf[l.start:l.end]
		if i := bytes.IndexByte(unread[searched:], '\n'); i >= 0 {
			l.start += searched + i + 1
			return bytes.TrimSuffix(unread[:searched+i], []byte("\r")), nil
		}
		searched = len(unread)
		switch {
		case l.exceeds(searched - framing):
			return nil, TooLarge(l.limit)
		case errors.Is(l.err, io.EOF) && searched > 0:
			l.start = l.end
			return unread, nil
		case l.err != nil:
			return nil, l.err
		case l.end == len(l.buf):
			l.makeRoom()
		}
		var n int
		n, l.err = l.r.Read(l.buf[l.end:])
		l.end += n
	}
}

// release gives up a grown buffer if all of it has been read.
func (l *lineReader) release() {
	if l.start < l.end {
		return
	}
	if len(l.buf) > len(l.small) {
		buf := l.buf
		large.Put(&buf)
	}
	l.buf, l.start, l.end = l.small, 0, 0
}

func (l *lineReader) makeRoom() {
	unread := l.buf[l.start:l.end]
	if l.start == 0 {
		size := 2 * len(l.buf)
		if l.exceeds(size) {
			size = l.limit + framing + 1
		}
		if spare, _ := large.Get().(*[]byte); spare != nil && len(*spare) >= size {
			l.buf = *spare
		} else {
			l.buf = make([]byte, size)
		}
	}
	l.start, l.end = 0, copy(l.buf, unread)
}
