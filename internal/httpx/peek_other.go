//go:build !unix || aix

package httpx

import "net"

func peerClosed(net.Conn) bool { return false }
