// Package standin is how package clientmanagertest reaches into a manager, so that
// the public package need export nothing for it.
package standin

import "github.com/mcp-suite/clientmanager/internal/transport/inmem"

// TakeOver makes a *clientmanager.Manager reach the named server through accept, with
// the settings of the entry that the name has now. undo brings that entry back, and
// waits for the sessions to stop.
//
// The public package sets it, and so imports this one, which cannot name its types.
var TakeOver func(manager any, name string, accept inmem.Acceptor) (undo func(), err error)
