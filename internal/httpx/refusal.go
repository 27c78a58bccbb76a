package httpx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

const (
	examinedBytes = 4 << 10 // of a body that is not an answer
	quotedBytes   = 256
)

var (
	mentionsSession = regexp.MustCompile(`(?i)session`)
	saysSessionOver = regexp.MustCompile(`(?i)session.{0,80}(not.?found|unknown|expired|invalid|terminated|not exist|no longer)` +
		`|(unknown|expired|invalid|no valid|no such|stale).{0,20}session`)
)

// SaysSessionOver reports whether a server's text calls a session unknown or expired.
func SaysSessionOver(text string) bool { return saysSessionOver.MatchString(text) }

// A Verdict is what an irregular reply says about a request and its session.
type Verdict struct {
	Fault       *fault.Fault      // of kind Expired only for a provably stale session
	Answer      *jsonrpc.Response // the request's answer, if the body is one after all
	SessionOver bool              // the next request needs a new session
}

// Expiry returns the fault of the session, when it is over.
func (v Verdict) Expiry() *fault.Fault {
	return &fault.Fault{Kind: fault.Expired, Status: v.Fault.Status, Err: v.Fault.Err}
}

// Judge reads and closes a reply that is not the 2xx that the protocol calls
// for. id is the request's, if it had one, and limit bounds an answer.
func (r *Reply) Judge(id jsonrpc.ID, hasSession bool, limit int) Verdict {
	defer r.Close()
	defer time.AfterFunc(lingerTime, r.cancel).Stop()
	body, unreadErr := r.readIrregular(limit)
	start := body[:min(len(body), examinedBytes)]
	f := r.describe(start)
	v := Verdict{Fault: f, SessionOver: hasSession && saysSessionOver.Match(start)}
	resp, _ := wire.Decode(body).(*jsonrpc.Response)
	switch {
	case unreadErr != nil && id.IsValid():
		f.NotRun, f.Err = false, fmt.Errorf("%w: %w", f.Err, unreadErr)
	case resp != nil && resp.ID == id:
		f.NotRun, v.Answer = false, resp
		if errors.As(resp.Error, new(*jsonrpc.Error)) {
			f.Kind, f.Err = fault.Answered, resp.Error
		}
		v.SessionOver = v.SessionOver && !r.OK()
	case hasSession && r.StatusCode == http.StatusNotFound,
		hasSession && r.StatusCode == http.StatusBadRequest && mentionsSession.Match(start):
		f.Kind, v.SessionOver = fault.Expired, true
	}
	return v
}

// readIrregular reads all of a body that may be an answer, and the start of any
// other. It returns an error only if the unread part may have held an answer.
func (r *Reply) readIrregular(limit int) ([]byte, error) {
	if r.IsEventStream() {
		event, err := wire.NewEventReader(r.Body, limit).Next()
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return event.Data, err
	}
	start, whole, err := r.readStart()
	if whole || !r.mayBeJSON(start) {
		return start, nil
	}
	body := bytes.NewBuffer(start)
	if err == nil {
		err = r.ReadAll(body, limit)
	}
	return body.Bytes(), err
}

func (r *Reply) readStart() (start []byte, whole bool, err error) {
	var body bytes.Buffer
	_, err = io.CopyN(&body, r.Body, examinedBytes)
	return body.Bytes(), errors.Is(err, io.EOF), err
}

// mayBeJSON reports whether a body of which only start is known may be an object.
func (r *Reply) mayBeJSON(start []byte) bool {
	start = bytes.TrimSpace(start)
	return bytes.HasPrefix(start, []byte("{")) || len(start) == 0 && r.MediaType() == "application/json"
}

func (r *Reply) describe(body []byte) *fault.Fault {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", r.StatusCode, http.StatusText(r.StatusCode)))
	if mediaType := r.MediaType(); mediaType != "" {
		text += " (" + mediaType + ")"
	}
	if to, err := r.Location(); err == nil {
		text += " to " + Redact(to)
	}
	if r.OK() {
		text += " is not an MCP answer"
	}
	if quote := fault.OneLine(string(body[:min(len(body), quotedBytes)])); quote != "" {
		text += ": " + quote
	}
	f := &fault.Fault{Status: r.StatusCode, NotRun: r.StatusCode/100 == 4, Err: errors.New(text)}
	if header := r.Header.Get("Retry-After"); header != "" {
		f.RetryAfter = retryAfter(header)
	} else if r.StatusCode/100 == 5 {
		f.Kind = fault.Dropped
	}
	return f
}

// retryAfter reads a number of seconds or a date; anything else is zero.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}
