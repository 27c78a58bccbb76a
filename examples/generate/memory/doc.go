// Package memory holds the tools of the reference memory server, as Go functions.
package memory

//go:generate go run .. mcp.json memory memory tools.go
