// Package clientmanager calls tools on MCP servers as if they were local
// functions. Name the servers once; the manager connects on first use, shares
// one session for each, and reconnects when it must, over stdio, HTTP or memory.
//
// Make a [Manager] with [New], give it servers with [Manager.Register] or
// [LoadConfig], and call them with [Call], [Bind] or [Manager.CallTool].
// [Manager.Close] leaves no process behind.
//
// # Failures
//
// A tool never runs twice by accident. The manager resends a call only when it
// provably did not run, or when the caller said [Idempotent]. An error says
// which of these happened:
//
//   - [ErrUnavailable]: the call did not run.
//   - [ErrOutcomeUnknown]: it may have run, and no usable answer came.
//   - *jsonrpc.Error: the server answered with a protocol error.
//   - [*ToolError]: the tool ran and reported a failure.
//
// After three failures in a row, calls to a server fail at once, and the manager
// tries it again at growing intervals. No server's trouble delays a call to
// another. [Policy] holds the timeouts and limits.
//
// # Testing and observing
//
// [NewInMemoryPair] and [Manager.ConnectInMemory] wire servers together in one
// process, over any production entry. [Manager.Status], [Options.OnStateChange]
// and [Interceptor] show what happens, and [Propagate] joins calls across servers.
package clientmanager
