package testserver

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"
)

var portsGiven atomic.Int64

// FreeAddr returns a loopback address that a server can leave and come back to.
// Its port lies below those that systems hand out to outgoing connections, any of
// which could take it in between, and in a range that depends on the process.
func FreeAddr(t testing.TB) string {
	const first, ranges, perRange = 10000, 50, 400
	for range perRange {
		port := first + os.Getpid()%ranges*perRange + int(portsGiven.Add(1))%perRange
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			_ = listener.Close()
			return listener.Addr().String()
		}
	}
	t.Fatal("no free port")
	return ""
}
