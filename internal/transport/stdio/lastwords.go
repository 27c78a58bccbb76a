package stdio

import (
	"regexp"
	"strings"
	"sync"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

const quotedBytes = 512 // of a child's stderr, in the text of an error

// stackFrame matches a line of a stack trace. Every runtime indents those, and
// Go has some at the margin as well.
var stackFrame = regexp.MustCompile(`^(\s|goroutine \d+ .*:$|created by |panic\(|[\w./-]+\.\S+\(.*\)$)`)

// lastWords keeps the last lines of stderr that are no part of a stack trace. So it
// has the line that names the cause, whether that came before the trace or after it.
type lastWords struct {
	mu    sync.Mutex
	lines []string
	size  int
}

func (w *lastWords) add(line []byte) {
	if stackFrame.Match(line) {
		return
	}
	quote := wire.Quote(line)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines, w.size = append(w.lines, quote), w.size+len(quote)+1
	for w.size > quotedBytes && len(w.lines) > 1 {
		w.lines, w.size = w.lines[1:], w.size-len(w.lines[0])-1
	}
}

// quote returns stderr as one line if it is short, and else the lines that were kept.
func (w *lastWords) quote(stderr string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(stderr) <= quotedBytes || len(w.lines) == 0 {
		return fault.OneLine(stderr[max(0, len(stderr)-quotedBytes):])
	}
	return strings.Join(w.lines, " ")
}
