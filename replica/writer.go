package replica

import "net/http"

// A sealingWriter replaces the session ID in a reply's headers with its token, before they are sent.
type sealingWriter struct {
	http.ResponseWriter
	router    *Router
	id, token string // of the request's session, if it has one
	isSealed  bool
}

func (w *sealingWriter) seal() {
	if w.isSealed {
		return
	}
	w.isSealed = true
	switch r, id := w.router, w.Header().Get(sessionHeader); id {
	case "":
	case w.id:
		w.Header().Set(sessionHeader, w.token)
	default:
		w.Header().Set(sessionHeader, r.sealer.sealSession(session{r.url, r.draining.Load(), id}))
	}
}

func (w *sealingWriter) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.seal()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *sealingWriter) Write(data []byte) (int, error) {
	w.seal()
	return w.ResponseWriter.Write(data)
}

// FlushError, Flush and Unwrap are what [http.ResponseController] and older code look for.
func (w *sealingWriter) FlushError() error {
	w.seal()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *sealingWriter) Flush()                      { _ = w.FlushError() }
func (w *sealingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
