package main

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"time"

	"github.com/mcp-suite/clientmanager"
)

func scale() {
	fmt.Print("\n| Scale | Measured |\n|---|---|\n")
	backoff()
	registry()
	resultSize()
	connected("1,000 connected in-memory servers (both ends)", 1000, clientmanager.ServerEntry{Server: sdkServer()})
	connected("100 connected children (this process only)", 100, clientmanager.ServerEntry{Command: self, Args: []string{"serve", "stdio"}})
}

func report(title, format string, args ...any) {
	fmt.Printf("| %s | %s |\n", title, fmt.Sprintf(format, args...))
}

func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return stats
}

// footprint returns the heap and stack bytes and the goroutines that grow adds
// for each of n.
func footprint(n int, grow func()) (bytes, goroutines float64) {
	before, running := memory(), runtime.NumGoroutine()
	grow()
	after := memory()
	bytes = float64(after.HeapAlloc+after.StackInuse) - float64(before.HeapAlloc+before.StackInuse)
	return bytes / float64(n), float64(runtime.NumGoroutine()-running) / float64(n)
}

func backoff() {
	server := startChild("http")
	defer server.stop()
	m := setup{kind: "http", version: legacy, addr: server.addr()}.manager()
	defer m.Close()
	gone := startChild("http")
	check(m.Register(clientmanager.ServerEntry{Name: "down", URL: "http://" + gone.addr()}))
	gone.stop()
	rates := race(1, viaManager(m).checked("64B"), func() {
		if _, err := m.CallTool(ctx, "down", "tool-64B", arguments); !errors.Is(err, clientmanager.ErrUnavailable) {
			log.Panic(err)
		}
	})
	report("A call to a server in backoff", "%.1f µs, %.2f%% of a healthy HTTP call's %.0f µs", 1e6/rates[1], 100*rates[0]/rates[1], 1e6/rates[0])
}

func registry() {
	var calls []func()
	for _, n := range []int{10, 10_000, 100_000} {
		m := setup{kind: "memory", version: legacy}.manager()
		defer m.Close()
		var took time.Duration
		bytes, goroutines := footprint(n, func() {
			start := time.Now()
			for i := range n {
				check(m.Register(clientmanager.ServerEntry{Name: fmt.Sprint("tenant-", i), URL: fmt.Sprint("http://127.0.0.1/mcp/", i)}))
			}
			took = time.Since(start)
		})
		if n > 10 {
			report(fmt.Sprintf("Registering %d,000 servers", n/1000), "%v, %.0f B and %.0f goroutines each", took/time.Duration(n), bytes, goroutines)
		}
		calls = append(calls, viaManager(m).checked("64B"))
	}
	rates := race(1, calls[0], calls[2])
	report("An in-memory call among 10 and among 100,000", "%.1f µs and %.1f µs", 1e6/rates[0], 1e6/rates[1])
}

func resultSize() {
	server := startChild("http")
	defer server.stop()
	addr := server.addr()
	for _, kind := range []string{"stdio", "http"} {
		c := viaManager(setup{kind: kind, version: legacy, addr: addr}.manager())
		calls := []func(){c.checked("1MiB"), c.checked("10MiB")}
		rates := race(1, calls...)
		var allocated [2]float64
		for i, call := range calls {
			const times = 10
			before := memory()
			for range times {
				call()
			}
			allocated[i] = float64(memory().TotalAlloc-before.TotalAlloc) / times / (1 << 20)
		}
		report("Results of 1 MiB and 10 MiB over "+kind, "%.1f ms and %.1f ms; %.1f MiB and %.1f MiB allocated", 1e3/rates[0], 1e3/rates[1], allocated[0], allocated[1])
		check(c.close())
	}
}

func connected(title string, n int, entry clientmanager.ServerEntry) {
	m := newManager()
	bytes, goroutines := footprint(n, func() {
		for i := range n {
			entry.Name = fmt.Sprint(i)
			check(m.Register(entry))
			must(m.CallTool(ctx, entry.Name, "tool-64B", arguments))
		}
	})
	start := time.Now()
	check(m.Close())
	report(title, "%.0f KiB and %.0f goroutines each; `Close` takes %v", bytes/1024, goroutines, time.Since(start).Round(time.Millisecond))
}
