// Package memory is a client of the reference memory server, as mcpbind writes it.
//
// In a module of your own, the line below starts with "go tool mcpbind".
package memory

//go:generate go run ../../cmd/mcpbind -config mcp.json -tools create_entities,search_nodes -o tools.go memory
